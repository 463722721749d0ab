from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from rra.cli.parsing import Flat, Steps
from rra.cli.prices import Reading, Tickers, tables_from
from rra.cli.showing import bar, print_json
from rra.experiments.user_files.own_code import objective_of
from rra.pages import REPORT
from rra.workers import Workers
from rra_envs.markets.terms import Terms

if TYPE_CHECKING:
    from rra.finance.result import Backtest


def backtest(
    files: tuple[Path, ...] = (),
    /,
    out: Path = Path("runs/backtest"),
    overwrite: bool = False,
    objective: str = "sharpe()",
    learner: Annotated[str, tyro.conf.arg(aliases=["--algo"])] = "PPO",
    calibrate: bool = False,
    steps: Steps = 200_000,
    seeds: int = 5,
    seed: int = 0,
    folds: int | None = None,
    test_start: str | None = None,
    train_years: float | None = None,
    validation_years: float | None = None,
    test_years: float | None = None,
    baselines: tuple[str, ...] = ("classical",),
    cash_rates: Path | None = None,
    device: str = "cpu",
    json: bool = False,
    where: Flat[Workers] = Workers(),
    terms: Flat[Terms] = Terms(),
    reading: Flat[Reading] = Reading(),
    yahoo: Flat[Tickers] = Tickers(),
) -> None:
    """Train on earlier dates and trade the later ones, fold by fold, beside the baselines.

    Args:
        files: Of prices, or of --returns: CSV, Excel or Parquet.
        out: The folder for the run, its CSV files and its report.
        overwrite: Replace a run that is there.
        objective: Of the returns over cash, such as "growth() - 2*max_drawdown()"; or MODULE:NAME.
        learner: PPO, A2C, TD3 or SAC.
        calibrate: Calibrate the rewards, for TD3 or SAC on a dsum.
        steps: Of training, for each fold and seed.
        seeds: How many agents a fold averages.
        seed: Decides all that is random.
        folds: How many equal test windows. By default one a year, up to 10.
        test_start: The first date tested. By default the middle one.
        train_years: By default, all before the validation.
        validation_years: By default, the last 30% of what comes before the test.
        test_years: Of each fold, in place of --folds.
        baselines: Beside equal weights: classical, learned, or their members by name.
        cash_rates: A file of yearly rates by date, in place of --cash-rate.
        device: Where the networks live.
        json: Print the metrics as JSON.
        where: This machine, or a cluster.
        terms: On which every strategy trades.
        reading: For the files.
        yahoo: Prices from Yahoo Finance. The run's folder keeps the reply.
    """

    options: dict[str, Any] = asdict(terms) | ({"calibrate": True} if calibrate else {})
    goal = objective_of(objective)
    with room_in(out, overwrite):
        prices, features = tables_from(files, reading, yahoo, out)
        if cash_rates:
            options["cash_rate"] = reading.series([cash_rates])
        run(
            out,
            prices,
            goal,
            overwrite=overwrite,
            features=features,
            learner=learner,
            steps=steps,
            seeds=seeds,
            seed=seed,
            folds=folds,
            test_start=test_start,
            train_years=train_years,
            validation_years=validation_years,
            test_years=test_years,
            baselines=baselines,
            allow=reading.allow,
            allow_jumps=reading.allow_jumps,
            device=device,
            json=json,
            **asdict(where),
            **options,
        )


@contextmanager
def room_in(out: Path, overwrite: bool) -> Iterator[None]:
    """Claims the folder, and refuses it before the work rather than after."""
    from rra.finance.saving import earlier_files
    from rra.storage.files import claimed

    with claimed(out):
        earlier_files(out, overwrite)
        yield


def run(out: Path, *arguments: Any, overwrite: bool, json: bool = False, **options: Any) -> None:
    from rra import finance

    with bar(None) as update:
        options["progress"] = lambda done, total: update(completed=done, total=total)
        result = finance.backtest(*arguments, **options)
    result.save(out, overwrite=overwrite)
    if json:
        print_json(summary_of(result, out))
    else:
        print(result, f"Wrote {out / REPORT}, and the CSV files beside it.", sep="\n")


def summary_of(result: "Backtest", out: Path) -> dict[str, Any]:
    return {"folder": str(out), "metrics": result.comparison.to_dict(), "verdict": str(result.edge)}
