"""Tests whether the agent has beaten equal weights, on the objective that it was trained for."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rra.agents.acting.evaluation import estimate
from rra.agents.sampling.episodes import Episode
from rra.algebra import Aggregator
from rra.finance.bootstrap import bootstrap_differences
from rra.finance.metrics import sharpe
from rra.finance.records import Record
from rra_envs.base.simulation import Array

_DRAWS, _DRAWS_OF_AN_OBJECTIVE = 2000, 1000
_SHARPE = "Sharpe ratio"


class Edge(NamedTuple):
    """The agent's score minus equal weights', with a 95% paired block-bootstrap interval."""

    difference: float
    low: float
    high: float

    def __str__(self) -> str:
        measure = getattr(self, "measure", _SHARPE)
        if not math.isfinite(sum(self)):
            return f"The {measure} cannot be compared with equal weights': one is undefined."
        # A bound below the threshold would print as 0, so it does not count as significant.
        form, threshold = ("+.2f", 0.005) if measure == _SHARPE else ("+.3g", 1e-9)
        finding = "beats" if self.low > threshold else "shows no edge over"
        finding = "loses to" if self.high < -threshold else finding
        found, low, high = (format(round(x, 9) + 0.0, form) for x in self)
        return (
            f"The agent {finding} equal weights: its {measure} differs by {found} (95% interval "
            f"{low} to {high})."
        )


class _ObjectiveEdge(Edge):
    measure: str
    """The objective's text. It is not a tuple field, so that an edge unpacks into three numbers."""


def episodic_value(objective: Aggregator, length: int) -> Callable[[Array], float]:
    """Returns a function that scores a series of rewards on the objective, as training does.

    It cuts the series into episodes of about `length` steps.
    """

    def value(rewards: Array) -> float:
        pieces = np.array_split(rewards, max(round(len(rewards) / length), 1))
        return estimate(objective, [Episode({"reward": x}, False) for x in pieces]).value

    return value


def _edge(
    statistic: Callable[[Array], float], agent: Array, equal: Array, draws: int
) -> list[float]:
    with np.errstate(invalid="ignore"):
        interval = np.quantile(
            bootstrap_differences(statistic, agent, equal, draws), [0.025, 0.975]
        )
    return [statistic(agent) - statistic(equal), *interval.tolist()]


def sharpe_edge(agent: Record, equal: Record, periods_per_year: float) -> Edge:
    return Edge(*_edge(lambda x: sharpe(x, periods_per_year), agent.excess, equal.excess, _DRAWS))


def _rewards(record: Record, rebalance: int) -> Array:
    """Returns the excess return from each rebalancing date to the next."""
    starts, growth = (
        range(0, len(record.periods), rebalance),
        1 + record.periods[["return", "cash"]],
    )
    own, cash = np.multiply.reduceat(growth.to_numpy(), starts).T
    return np.asarray(own - cash)


def objective_edge(
    agent: Record, equal: Record, objective: Aggregator, rebalance: int, length: int
) -> Edge:
    rewards = _rewards(agent, rebalance), _rewards(equal, rebalance)
    edge = _ObjectiveEdge(
        *_edge(episodic_value(objective, length), *rewards, _DRAWS_OF_AN_OBJECTIVE)
    )
    edge.measure = str(objective)
    return edge
