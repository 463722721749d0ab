"""Whether the agent has beaten equal weights, by the objective that it was asked for."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rra.agents.acting.evaluation import estimate
from rra.agents.sampling.collector import Episode
from rra.algebra import Aggregator
from rra.finance.bootstrap import differences
from rra.finance.metrics import sharpe
from rra.finance.records import Record
from rra_envs.base.simulation import Array

_DRAWS, _DRAWS_OF_AN_OBJECTIVE = 2000, 1000
_SHARPE = "Sharpe ratio"


class Edge(NamedTuple):
    """A difference from equal weights, and its 95% interval by a paired block bootstrap."""

    difference: float
    low: float
    high: float

    def __str__(self) -> str:
        measure = getattr(self, "measure", _SHARPE)
        if not math.isfinite(sum(self)):
            return f"The {measure} cannot be compared with equal weights': one is undefined."
        form, least = ("+.2f", 0.005) if measure == _SHARPE else ("+.3g", 1e-9)  # or it prints as 0
        finding = "beats" if self.low > least else "shows no edge over"
        finding = "loses to" if self.high < -least else finding
        found, low, high = (format(round(x, 9) + 0.0, form) for x in self)
        return (
            f"The agent {finding} equal weights: its {measure} differs by {found} (95% interval "
            f"{low} to {high})."
        )


class _ObjectiveEdge(Edge):
    measure: str
    """The objective's text. It is no field, so that an edge unpacks into three numbers."""


def value_of(objective: Aggregator, length: int) -> Callable[[Array], float]:
    """The objective on a run of rewards, cut into episodes of about `length`, as in training."""

    def value(rewards: Array) -> float:
        pieces = np.array_split(rewards, max(round(len(rewards) / length), 1))
        return estimate(objective, [Episode(x, False) for x in pieces]).value

    return value


def _edge(
    statistic: Callable[[Array], float], ours: Array, theirs: Array, draws: int
) -> list[float]:
    with np.errstate(invalid="ignore"):
        interval = np.quantile(differences(statistic, ours, theirs, draws), [0.025, 0.975])
    return [statistic(ours) - statistic(theirs), *interval.tolist()]


def sharpe_edge(ours: Record, theirs: Record, year: float) -> Edge:
    return Edge(*_edge(lambda x: sharpe(x, year), ours.excess, theirs.excess, _DRAWS))


def _rewards(record: Record, rebalance: int) -> Array:
    """The return over cash from each trade's date to the next one's."""
    starts, growth = (
        range(0, len(record.periods), rebalance),
        1 + record.periods[["return", "cash"]],
    )
    own, cash = np.multiply.reduceat(growth.to_numpy(), starts).T
    return np.asarray(own - cash)


def objective_edge(
    ours: Record, theirs: Record, objective: Aggregator, rebalance: int, length: int
) -> Edge:
    rewards = _rewards(ours, rebalance), _rewards(theirs, rebalance)
    edge = _ObjectiveEdge(*_edge(value_of(objective, length), *rewards, _DRAWS_OF_AN_OBJECTIVE))
    edge.measure = str(objective)
    return edge
