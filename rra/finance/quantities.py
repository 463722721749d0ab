"""The quantities that a backtest offers an objective, and the objective's value on them."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from rra.agents.acting.evaluation import estimate
from rra.agents.sampling.episodes import Episode
from rra.algebra import Aggregator, as_objective
from rra.algebra.quantities import REWARD_ONLY
from rra.finance.inputs import Inputs
from rra.finance.records import Record
from rra_envs.base.simulation import Array

INFO_KEYS = "turnover", "cost", "exposure"
QUANTITIES = "reward", *INFO_KEYS
"""The columns of every table [step, quantity] in a backtest."""


def require_offered(*objectives: Aggregator | str | None) -> None:
    """Refuses an objective that reads a quantity which a backtest does not record."""
    for objective in (as_objective(x) for x in objectives if x is not None):
        for name in (x for x in objective.inputs if x not in QUANTITIES):
            raise ValueError(
                f"{objective} reads {name!r}, but a backtest offers only {', '.join(QUANTITIES)}"
            )


def reads_info(objective: Aggregator) -> bool:
    """Returns whether the objective reads more than the reward."""
    return objective.inputs != REWARD_ONLY


def quantities_of(record: Record, inputs: Inputs, *, from_trades: bool = False) -> pd.DataFrame:
    """Returns the record as a table [step, quantity], dated by the close that begins each step.

    A step runs from one decision to the next, as in `Trading`, or else from trade to trade.
    """
    rebalance, lag = inputs.terms.rebalance or 1, 0 if from_trades else inputs.terms.lag
    # The record begins at the first trade. Until then, the portfolio is all in cash.
    first = len(inputs.prices) - 1 - len(record.periods) - lag
    cash_growth = inputs.market().cash_growth[first : first + lag] if lag else np.zeros(0)
    periods, zeros = record.periods, np.zeros(lag)
    starts = np.arange(0, lag + len(periods), rebalance)
    own, cash = (
        np.multiply.reduceat(np.append(cash_growth, 1 + periods[x]), starts)
        for x in ("return", "cash")
    )
    sums = (np.add.reduceat(np.append(zeros, periods[x]), starts) for x in ("turnover", "cost"))
    exposures = np.append(zeros, record.exposure).take(starts + lag % rebalance, mode="clip")
    table = np.column_stack([own - cash, *sums, exposures])
    return pd.DataFrame(table, inputs.prices.index[first + starts], QUANTITIES)


def episodic_value(objective: Aggregator, length: int) -> Callable[[Array], float]:
    """Returns a function that scores a table [step, quantity] on the objective, as training does.

    It cuts the table into episodes of about `length` steps.
    """
    columns = {name: QUANTITIES.index(name) for name in ("reward", *objective.inputs)}

    def value(table: Array) -> float:
        pieces = np.array_split(table, max(round(len(table) / length), 1))
        episodes = [Episode({name: x[:, i] for name, i in columns.items()}, False) for x in pieces]
        return estimate(objective, episodes).value

    return value
