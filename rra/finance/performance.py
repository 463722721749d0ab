"""The data of a finished backtest, and the performance figures that follow from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rra.algebra import Aggregator, builtins
from rra.finance.baselines import EQUAL
from rra.finance.inputs import Inputs
from rra.finance.members import Member
from rra.finance.metrics import metrics_of, sharpe
from rra.finance.records import Record
from rra.finance.splits import Split
from rra.finance.verdict import Edge, objective_edge, sharpe_edge
from rra_envs.markets.tilts import episode_length

AGENT = "agent"


@dataclass(frozen=True, eq=False, repr=False)
class Performance:
    """All of it is out of sample, and after costs."""

    inputs: Inputs
    """The snapshot of what it ran on, with its `hash` and the `terms`."""
    records: dict[str, Record]
    """The agent's, and each baseline's."""
    ensembles: dict[Split, list[Member]]
    objective: Aggregator
    steps: int
    seed: int
    notes: list[str]

    @property
    def weights(self) -> pd.DataFrame:
        """A row is set at its date's close, and earns the next date's return."""
        return self.records[AGENT].weights

    @property
    def returns(self) -> "pd.Series[float]":
        return self.records[AGENT].returns

    @property
    def trades(self) -> pd.DataFrame:
        """As shares of wealth, on the dates that have any."""
        trades = self.records[AGENT].trades
        return trades[trades.any(axis=1)]

    @property
    def metrics(self) -> "pd.Series[float]":
        return self.comparison[AGENT]

    @cached_property
    def periods_per_year(self) -> float:
        return self.inputs.year_from(self.weights.index[0])

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """The metrics, with a column for the agent and for each baseline."""
        return pd.DataFrame(
            {name: metrics_of(x, self.periods_per_year) for name, x in self.records.items()}
        )

    @cached_property
    def edge(self) -> Edge:
        """The objective's lead over equal weights'. For `sharpe()`, it is `sharpe_edge`."""
        if self.objective == builtins.sharpe():
            return self.sharpe_edge
        rebalance = self.inputs.terms.rebalance or 1
        length = episode_length(self.inputs.year, rebalance)
        return objective_edge(*self._rivals, self.objective, rebalance, length)

    @cached_property
    def sharpe_edge(self) -> Edge:
        """The annualised Sharpe ratio's lead over equal weights', whatever the objective."""
        return sharpe_edge(*self._rivals, self.periods_per_year)

    @property
    def _rivals(self) -> tuple[Record, Record]:
        return self.records[AGENT], self.records[EQUAL]

    @property
    def delistings(self) -> pd.DataFrame:
        """Each time that an asset's prices stopped, and any position in it was closed.

        The columns are "asset", "last priced", "last price", "closed", its delisting "return", and
        any "next price", which the position did not get.
        """
        return self.inputs.delistings

    @cached_property
    def folds(self) -> pd.DataFrame:
        """Where each window begins, the members' mean gain and trust, and the test's ratios."""
        dates, rows = self.inputs.prices.index, []
        for split, members in self.ensembles.items():
            row: dict[str, Any] = {
                name: dates[x + 1] for name, x in split._asdict().items() if name != "end"
            }
            row |= {"end": dates[split.end], "gain": np.mean([x.gain for x in members])}
            row["trust"] = np.mean([x.trust for x in members])
            inside = (self.returns.index >= row["test"]) & (self.returns.index <= row["end"])
            for name in (AGENT, EQUAL) if inside.any() else ():
                row[f"sharpe, {name}"] = sharpe(
                    self.records[name].excess[inside], self.periods_per_year
                )
            rows.append(row)
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="fold"))
