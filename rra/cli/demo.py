from pathlib import Path

from rra.cli.backtest import print_result
from rra.cli.backtest_spec import claimed_for_backtest, run_with_progress
from rra.cli.parsing import Steps
from rra.settings import backtest_defaults as defaults


def demo(
    out: Path = Path("runs/demo"),
    steps: Steps = defaults.STEPS,
    seed: int = defaults.SEED,
    overwrite: bool = False,
) -> None:
    """Run a small backtest: the Sharpe ratio on the 20 stocks that come with skfolio.

    Args:
        out: The folder for the run, its CSV files and its report.
        steps: The training steps for each fold and seed.
        seed: The random seed of the whole backtest.
        overwrite: Replace a run that is already in the folder.
    """
    from skfolio.datasets import load_sp500_dataset

    prices = load_sp500_dataset()["1991":]  # in 1990, RRC has what looks like an unadjusted split
    with claimed_for_backtest(out, overwrite):
        result = run_with_progress(prices, "sharpe()", steps=steps, seed=seed, folds=3, seeds=2)
        result.save(out, overwrite=overwrite)
    print_result(result, out)
    print("These stocks were chosen with hindsight, which flatters every strategy.")
