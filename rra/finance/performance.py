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
from rra.finance.quantities import episodic_value, quantities_of, reads_info
from rra.finance.records import Record
from rra.finance.splits import Split
from rra.finance.verdict import Edge, objective_edge, sharpe_edge
from rra.settings.checks import one_of
from rra_envs.base.simulation import Array
from rra_envs.markets.tilts import episode_length

AGENT = "agent"


@dataclass(frozen=True, eq=False, repr=False)
class Performance:
    """The results of a backtest. All weights and returns are out of sample, and after costs."""

    inputs: Inputs
    """The data that it ran on, with their `hash` and the trading `terms`."""
    records: dict[str, Record]
    """The weights, trades and returns of the agent and of each baseline, by name."""
    ensembles: dict[Split, list[Member]]
    """The trained agents of each fold, one per seed."""
    objective: Aggregator
    steps: int
    seed: int
    notes: list[str]

    @property
    def weights(self) -> pd.DataFrame:
        """The agent's weights. A row is held from its date's close, and earns the next return."""
        return self.records[AGENT].weights

    @property
    def returns(self) -> "pd.Series[float]":
        return self.records[AGENT].returns

    @property
    def trades(self) -> pd.DataFrame:
        """The agent's trades as fractions of wealth, on the dates that have any."""
        trades = self.records[AGENT].trades
        return trades[trades.any(axis=1)]

    @property
    def metrics(self) -> "pd.Series[float]":
        return self.comparison[AGENT]

    @cached_property
    def periods_per_year(self) -> float:
        return self.inputs.periods_per_year_from(self.weights.index[0])

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """The metrics, with a column for the agent and for each baseline."""
        return pd.DataFrame(
            {name: metrics_of(x, self.periods_per_year) for name, x in self.records.items()}
        )

    def quantities(self, strategy: str = AGENT) -> pd.DataFrame:
        """Returns a strategy's reward, turnover, cost and exposure, by each decision's date."""
        return quantities_of(self.records[one_of(strategy, self.records, "strategy")], self.inputs)

    @cached_property
    def scores(self) -> "pd.Series[float]":
        """The objective's value for the agent and for each baseline, over the test's years."""
        value = episodic_value(self.objective, self._episode_length)
        return pd.Series({x: value(self._scored(x)) for x in self.records}, name="objective")

    @cached_property
    def edge(self) -> Edge:
        """The agent's objective minus that of equal weights. For `sharpe()`, `sharpe_edge`."""
        return self.sharpe_edge if self.objective == builtins.sharpe() else self.edge_over(EQUAL)

    @cached_property
    def sharpe_edge(self) -> Edge:
        """The agent's annualised Sharpe ratio minus that of equal weights, for any objective."""
        return self._sharpe_edge_over(EQUAL)

    def edge_over(self, baseline: str) -> Edge:
        """Returns the `edge` over the named baseline, in place of equal weights."""
        baseline = one_of(baseline, [x for x in self.records if x != AGENT], "baseline")
        if self.objective == builtins.sharpe():
            return self._sharpe_edge_over(baseline)
        tables = self._scored(AGENT), self._scored(baseline)
        return objective_edge(*tables, self.objective, self._episode_length, baseline)

    def _sharpe_edge_over(self, baseline: str) -> Edge:
        records = self.records[AGENT], self.records[baseline]
        return sharpe_edge(*records, self.periods_per_year, baseline)

    @property
    def _episode_length(self) -> int:
        return episode_length(self.inputs.periods_per_year, self.inputs.terms.rebalance or 1)

    def _scored(self, strategy: str) -> Array:
        """Returns the table [step, quantity] on which a strategy's objective is measured."""
        record, from_trades = self.records[strategy], not reads_info(self.objective)
        return quantities_of(record, self.inputs, from_trades=from_trades).to_numpy()

    @property
    def delistings(self) -> pd.DataFrame:
        """A table with a row for each time that an asset's prices stopped.

        Any position in it was then closed. The columns are "asset", "last priced", "last price",
        "closed", its delisting "return", and any "next price", which the position did not get.
        """
        return self.inputs.delistings

    @cached_property
    def folds(self) -> pd.DataFrame:
        """A table with a row for each fold.

        It has the first date of each window, the members' mean validation "gain" and mean shrinkage
        factor ("trust"), and the Sharpe ratios in the test.
        """
        dates, rows = self.inputs.prices.index, []
        for split, members in self.ensembles.items():
            row: dict[str, Any] = {
                name: dates[x + 1] for name, x in split._asdict().items() if name != "end"
            }
            row |= {"end": dates[split.end], "gain": np.mean([x.gain for x in members])}
            row["trust"] = np.mean([x.shrinkage_factor for x in members])
            inside = (self.returns.index >= row["test"]) & (self.returns.index <= row["end"])
            for name in (AGENT, EQUAL) if inside.any() else ():
                row[f"sharpe, {name}"] = sharpe(
                    self.records[name].excess[inside], self.periods_per_year
                )
            rows.append(row)
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="fold"))
