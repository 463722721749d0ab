"""A sweep file's `[[backtest]]` table, which holds the options of `rra backtest`."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rra.cli.backtest import backtest
from rra.cli.backtest_spec import BacktestSpec
from rra.cli.options import from_table, option_names
from rra.cli.parsing import unknown_option
from rra.experiments.user_files.own_code import objective_of
from rra.pages import REPORT
from rra.workers import Workers

if TYPE_CHECKING:
    from rra.finance import Backtest


@dataclass(frozen=True)
class SweepBacktest:
    spec: BacktestSpec
    where: Workers
    folder: Path

    @classmethod
    def of(cls, table: dict[str, Any], out: Path, where: Workers, device: str | None) -> Self:
        """Checks the table. The sweep's own `where` and `device` override it, where given."""
        overrides = asdict(where) | {"device": device}
        try:
            options = _by_option_name(table) | {k: x for k, x in overrides.items() if x is not None}
            spec, where = from_table(BacktestSpec, options), from_table(Workers, options)
            spec.checked_objective()
        except ValueError as error:
            raise ValueError(f"in [[backtest]], {error}") from None
        return cls(spec, where, out / f"backtest-{_digest(table, spec)}")

    def result(self) -> "Backtest":
        """Loads the backtest from its folder, after running it if it has not finished before."""
        from rra import finance

        if not (self.folder / REPORT).exists():
            self.spec.run(self.folder, overwrite=True, where=self.where)
        return finance.load(self.folder, objective_of(self.spec.objective))


def _by_option_name(table: dict[str, Any]) -> dict[str, Any]:
    """Returns the table with hyphenated keys and aliases resolved. An unknown key is refused."""
    names, options = option_names(backtest), {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in names:
            raise ValueError(unknown_option(key, names))
        options[names[name]] = value
    return options


def _digest(table: dict[str, Any], spec: BacktestSpec) -> str:
    """Hashes the table as written, the objective and the input files, to name the folder.

    Finished backtests are found by this name, so what is hashed must not change.
    """
    from rra import storage

    objective = storage.describe_objective(objective_of(spec.objective))
    digest = hashlib.sha256(repr([*sorted(table.items()), objective]).encode())
    for file in spec.input_files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
