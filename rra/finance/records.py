"""Simulates a strategy's orders date by date, and records what it held and earned."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rra.finance.inputs import Inputs
from rra_envs.base.simulation import Array
from rra_envs.markets import ledger


@dataclass(frozen=True, eq=False)
class Record:
    """The history of one strategy. All amounts are fractions of wealth."""

    weights: pd.DataFrame
    """The weights [date, asset] held from each close, after any trade at it. The rest is cash."""
    trades: pd.DataFrame
    """The amounts [date, asset] bought at each close. Sales are negative."""
    periods: pd.DataFrame
    """Each period's "return" after costs, "cash" return, "turnover" and "cost", by end date."""

    @property
    def returns(self) -> "pd.Series[float]":
        return self.periods["return"]

    @property
    def excess(self) -> Array:
        return (self.periods["return"] - self.periods["cash"]).to_numpy()

    @property
    def exposure(self) -> Array:
        """The gross exposure [date] held from each close: long plus short positions."""
        return self.weights.abs().sum(axis=1).to_numpy()


def record_of(inputs: Inputs, decisions: range, orders: Array) -> Record:
    """Fills the orders [decision, asset] that were decided on the rows `decisions`.

    There may be fewer orders than decisions. The weights then drift after the last.
    """
    market, lag = inputs.market(), inputs.terms.lag
    rows, due = (
        range(decisions[0] + lag, market.dates - 1),
        dict(zip(decisions, orders, strict=False)),
    )
    portfolios = market.cash_portfolios(np.array([rows[0]]))
    weights, trades = np.zeros((2, len(rows), market.assets))
    periods = np.zeros((len(rows), 4))
    periods[:, 1] = market.cash_growth[rows] - 1
    for index, row in enumerate(rows):
        if is_due := row - lag in due:
            portfolios["orders"][0] = due[row - lag]
        portfolios["date"][0], held = row, portfolios["held"][0].copy()
        totals, traded = (x.ravel() for x in market.hold(portfolios, 1, 0 if is_due else -1))
        weights[index], trades[index] = (held + traded) / (1 - totals[ledger.COST]), traded
        cost = totals[ledger.COST] + totals[ledger.BORROWING]
        periods[index, [0, 2, 3]] = totals[ledger.GROWTH] - 1, totals[ledger.TURNOVER], cost
        if not totals[ledger.GROWTH]:
            break  # all wealth is lost
    dates, assets = inputs.prices.index[rows[0] :], inputs.prices.columns
    return Record(
        pd.DataFrame(weights, dates[:-1], assets),
        pd.DataFrame(trades, dates[:-1], assets),
        pd.DataFrame(periods, dates[1:], ["return", "cash", "turnover", "cost"]),
    )
