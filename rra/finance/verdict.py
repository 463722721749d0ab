"""Tests whether the agent has beaten a baseline, on the objective that it was trained for."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rra.algebra import Aggregator
from rra.finance.baselines import EQUAL
from rra.finance.bootstrap import bootstrap_differences
from rra.finance.metrics import sharpe
from rra.finance.quantities import episodic_value
from rra.finance.records import Record
from rra_envs.base.simulation import Array

_DRAWS, _DRAWS_OF_AN_OBJECTIVE = 2000, 1000
_SHARPE = "Sharpe ratio"


class _Estimate(NamedTuple):
    difference: float
    low: float
    high: float


class Edge(_Estimate):
    """The agent's score minus a baseline's, with a 95% paired block-bootstrap interval.

    It unpacks into three numbers: `difference`, `low` and `high`.
    """

    measure = _SHARPE
    """What is compared: the Sharpe ratio, or an objective's text."""
    baseline = EQUAL

    def __str__(self) -> str:
        measure, baseline = self.measure, self.baseline
        if not math.isfinite(sum(self)):
            possessive = baseline + ("'" if baseline.endswith("s") else "'s")
            return f"The {measure} cannot be compared with {possessive}: one is undefined."
        # A bound below the threshold would print as 0, so it does not count as significant.
        form, threshold = ("+.2f", 0.005) if measure == _SHARPE else ("+.3g", 1e-9)
        finding = "beats" if self.low > threshold else "shows no edge over"
        finding = "loses to" if self.high < -threshold else finding
        found, low, high = (format(round(x, 9) + 0.0, form) for x in self)
        return (
            f"The agent {finding} {baseline}: its {measure} differs by {found} (95% interval "
            f"{low} to {high})."
        )


def _edge(statistic: Callable[[Array], float], agent: Array, other: Array, draws: int) -> Edge:
    with np.errstate(invalid="ignore"):
        interval = np.quantile(
            bootstrap_differences(statistic, agent, other, draws), [0.025, 0.975]
        )
    return Edge(statistic(agent) - statistic(other), *interval.tolist())


def sharpe_edge(
    agent: Record, other: Record, periods_per_year: float, baseline: str = EQUAL
) -> Edge:
    """Returns the edge in the annualised Sharpe ratio, from the agent's record and a baseline's."""
    edge = _edge(lambda x: sharpe(x, periods_per_year), agent.excess, other.excess, _DRAWS)
    edge.baseline = baseline
    return edge


def objective_edge(
    agent: Array, other: Array, objective: Aggregator, length: int, baseline: str
) -> Edge:
    """Returns the edge in the objective, from two tables [step, quantity].

    `length` is the number of steps in an episode.
    """
    edge = _edge(episodic_value(objective, length), agent, other, _DRAWS_OF_AN_OBJECTIVE)
    edge.measure, edge.baseline = str(objective), baseline
    return edge
