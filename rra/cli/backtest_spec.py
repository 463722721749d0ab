"""The description of a backtest that `rra backtest` and a sweep's `[[backtest]]` both fill in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from rra.cli.parsing import Flat, Steps
from rra.cli.prices import Reading, Tickers, tables_from
from rra.cli.showing import bar
from rra.experiments.user_files.own_code import objective_of
from rra.settings import backtest_defaults as defaults
from rra.workers import Workers
from rra_envs.markets.terms import TradingTerms

if TYPE_CHECKING:
    from rra.algebra import Aggregator
    from rra.finance import Backtest


@dataclass(frozen=True)
class BacktestSpec:
    files: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Files of prices, or of returns with --returns: CSV, Excel or Parquet."""
    objective: str = defaults.OBJECTIVE
    """An objective of the excess returns, turnover, cost and exposure, or MODULE:NAME. For example,
    "growth() - 2*max_drawdown()" or "sharpe() - 0.1*mean().of(turnover)"."""
    learner: Annotated[str, tyro.conf.arg(aliases=["--algo"])] = defaults.LEARNER
    """The algorithm: PPO, A2C, TD3 or SAC."""
    calibrate: bool = False
    """Calibrate the rewards, for TD3 or SAC on a dsum."""
    rank_by: str | None = None
    """The objective by which --calibrate ranks the episodes. By default total()."""
    steps: Steps = defaults.STEPS
    """The training steps for each fold and seed."""
    seeds: int = defaults.SEEDS
    """The number of agents in each fold's ensemble."""
    seed: int = defaults.SEED
    """The random seed of the whole backtest."""
    folds: int | None = None
    """The number of equal test windows. By default one per year, up to 10."""
    test_start: str | None = None
    """The first date tested. By default the middle date."""
    train_years: float | None = None
    """The length of each training window. By default, all dates before the validation."""
    validation_years: float | None = None
    """The length of each validation window. By default, the last 30% before the test."""
    test_years: float | None = None
    """The length of each test window, in place of --folds."""
    baselines: tuple[str, ...] = defaults.BASELINES
    """Strategies to compare with, besides equal weights: classical, learned, or single names."""
    cash_rates: Path | None = None
    """A file of annual interest rates by date, in place of --cash-rate."""
    device: str = "cpu"
    """The torch device of the networks."""
    terms: Flat[TradingTerms] = field(default_factory=TradingTerms)
    """The costs and constraints under which every strategy trades."""
    reading: Flat[Reading] = field(default_factory=Reading)
    """How to read the files."""
    yahoo: Flat[Tickers] = field(default_factory=Tickers)
    """Prices from Yahoo Finance. The run's folder keeps the download."""

    @property
    def input_files(self) -> list[Path]:
        return [*self.files, *self.reading.features, *filter(None, [self.cash_rates])]

    def checked_objective(self) -> "Aggregator":
        """Returns the objective, after checking it and `rank_by` without reading any data."""
        from rra.finance.quantities import require_offered

        if self.rank_by is not None and not self.calibrate:
            raise ValueError("--rank-by needs --calibrate")
        require_offered(objective := objective_of(self.objective), self.rank_by)
        return objective

    def run(self, out: Path, overwrite: bool, where: Workers) -> "Backtest":
        """Reads the data, runs the backtest, and saves it to the folder `out`."""
        objective = self.checked_objective()
        options: dict[str, Any] = asdict(self.terms) | asdict(where)
        if self.calibrate:  # PPO and A2C have no such setting, and would refuse even False
            options["calibrate"] = True
        if self.rank_by is not None:
            options["rank_by"] = self.rank_by
        with claimed_for_backtest(out, overwrite):
            prices, features = tables_from(self.files, self.reading, self.yahoo, out)
            if self.cash_rates:
                options["cash_rate"] = self.reading.series([self.cash_rates])
            result = run_with_progress(
                prices,
                objective,
                features=features,
                learner=self.learner,
                steps=self.steps,
                seeds=self.seeds,
                seed=self.seed,
                folds=self.folds,
                test_start=self.test_start,
                train_years=self.train_years,
                validation_years=self.validation_years,
                test_years=self.test_years,
                baselines=self.baselines,
                allow=self.reading.allow,
                allow_jumps=self.reading.allow_jumps,
                device=self.device,
                **options,
            )
            result.save(out, overwrite=overwrite)
        return result


@contextmanager
def claimed_for_backtest(out: Path, overwrite: bool) -> Iterator[None]:
    """Claims the folder, and raises before any training if the result could not be saved there."""
    from rra.finance.saving import earlier_files
    from rra.storage.files import claimed

    with claimed(out):
        earlier_files(out, overwrite)
        yield


def run_with_progress(*arguments: Any, **options: Any) -> "Backtest":
    """Calls `rra.finance.backtest` under a progress bar."""
    from rra import finance

    with bar(None) as update:
        options["progress"] = lambda done, total: update(completed=done, total=total)
        return finance.backtest(*arguments, **options)
