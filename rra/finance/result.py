"""The result that `backtest` returns."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from rra.agents.networks.modules import Body
from rra.agents.saving.loading import restore
from rra.algebra import Aggregator
from rra.finance import report, saving
from rra.finance.checks import Allowance
from rra.finance.inputs import Table, prices_of
from rra.finance.members import orders_of
from rra.finance.performance import Performance
from rra.finance.prices.structure import allowed
from rra.pages import is_page
from rra.storage.files import replace_file


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Performance):
    """A finished backtest: its `Performance`, with methods to save, report and trade on it."""

    def __repr__(self) -> str:
        return "\n".join([report.table_of(self).to_string(), "", str(self.edge), *self.notes])

    def next_weights(
        self,
        prices: Table | None = None,
        features: Table | None = None,
        *,
        returns: Table | None = None,
        unit: str | None = None,
        allow: str | Collection[str] = (),
        allow_jumps: Allowance = False,
        network: Body | None = None,
    ) -> "pd.Series[float]":
        """Returns the last fold's target weights for the next period.

        The series is named by the date of the last close that the agents have seen. Fresh `prices`,
        or `returns`, need only reach back to a date that the run has. If the run had your own
        `network`, give it again.
        """
        fresh, allow = self.inputs.prices, allowed(allow)
        if prices is not None or returns is not None:
            fresh = prices_of(prices, returns, unit, allow)
        inputs = self.inputs.continued(fresh, features, allow_jumps, allow)
        (split, members), last = [*self.ensembles.items()][-1], len(inputs.prices) - 1
        today = range(last, last + 1, inputs.terms.rebalance or 1)
        agents = [restore(*x.snapshot, None, self.objective, network=network) for x in members]
        pairs = zip(agents, members, strict=True)
        orders = [
            orders_of(agent, x.shrinkage_factor, inputs, split, today)[0] for agent, x in pairs
        ]
        weights: pd.Series[float] = pd.DataFrame(orders, columns=inputs.prices.columns).mean()
        return weights.rename(inputs.prices.index[-1])

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes the report as one self-contained HTML page."""
        replace_file(Path(path), report.page_of(self), partial(is_page, "backtest"))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a folder that `rra.finance.load` opens, with the CSV files and the report."""
        saving.write(self, Path(path), overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str], objective: Aggregator | None = None) -> "Backtest":
        """Opens a folder that `save` wrote. If the objective was your own, give it again."""
        return cls(**saving.read(Path(path), objective))
