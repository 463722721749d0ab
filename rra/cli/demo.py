from pathlib import Path

from rra.cli.backtest import room_in, run
from rra.cli.parsing import Steps


def demo(
    out: Path = Path("runs/demo"), steps: Steps = 200_000, seed: int = 0, overwrite: bool = False
) -> None:
    """A small backtest: the Sharpe ratio on the 20 stocks that come with skfolio.

    Args:
        out: The folder for the run, its CSV files and its report.
        steps: Of training, for each fold and seed.
        seed: Decides all that is random.
        overwrite: Replace a run that is there.
    """
    from skfolio.datasets import load_sp500_dataset

    prices = load_sp500_dataset()["1991":]  # in 1990, RRC has what looks like an unadjusted split
    with room_in(out, overwrite):
        run(out, prices, "sharpe()", overwrite=overwrite, steps=steps, seed=seed, folds=3, seeds=2)
    print("These stocks were chosen with hindsight, which flatters every strategy.")
