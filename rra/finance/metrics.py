"""How a record has done. A ratio uses returns in excess of cash, and is NaN where undefined."""

import math
from typing import NamedTuple

import numpy as np

from rra.finance.bootstrap import differences
from rra.finance.records import Record
from rra_envs.base import Array

_ROUNDING, _TAIL, _DRAWS = 1e-12, 0.05, 2000
RATIOS = "sharpe", "sortino", "calmar"


def _ratio(gain: float, risk: float) -> float:
    return float(gain / risk) if risk > _ROUNDING else math.nan


def _deviation(returns: Array) -> float:
    return float(returns.std(ddof=1)) if len(returns) > 1 else math.nan


def _wealth(returns: Array) -> Array:
    return np.cumprod((1 + returns).clip(0))


def annual_return(returns: Array, year: float) -> float:
    return float(_wealth(returns)[-1] ** (year / len(returns)) - 1)


def drawdowns(returns: Array) -> Array:
    """Below the highest wealth so far, which is 1 at the start."""
    wealth = _wealth(returns)
    return np.asarray(1 - wealth / np.maximum.accumulate(wealth).clip(1))


def sharpe(excess: Array, year: float) -> float:
    return _ratio(excess.mean() * math.sqrt(year), _deviation(excess))


def metrics_of(record: Record, year: float) -> dict[str, float]:
    returns, excess = record.returns.to_numpy(), record.excess
    downside = math.sqrt(np.square(excess.clip(max=0)).mean())
    worst = np.sort(returns)[: int((len(returns) - 1) * _TAIL) + 1]
    return {
        "annual_return": annual_return(returns, year),
        "volatility": _deviation(returns) * math.sqrt(year),
        "sharpe": sharpe(excess, year),
        "sortino": _ratio(excess.mean() * math.sqrt(year), downside),
        "calmar": _ratio(annual_return(excess, year), drawdowns(excess).max()),
        "max_drawdown": float(drawdowns(returns).max()),
        "expected_shortfall": float(-worst.mean()),
        "turnover": float(record.periods["turnover"].mean() * year),
        "costs": float(record.periods["cost"].mean() * year),
        "exposure": float(record.weights.abs().sum(axis=1).mean()),
    }


class Edge(NamedTuple):
    """A difference of yearly Sharpe ratios, and its 95% interval by a paired block bootstrap."""

    difference: float
    low: float
    high: float

    def __str__(self) -> str:
        if math.isnan(sum(self)):
            return "The Sharpe ratio cannot be compared with equal weights': one is undefined."
        verdict = "shows no edge over"
        if self.low > 0.005 or self.high < -0.005:  # below that, it would print as 0.00
            verdict = "beats" if self.low > 0 else "loses to"
        return (
            f"The agent {verdict} equal weights: its Sharpe ratio differs by "
            f"{self.difference:+.2f} (95% interval {self.low:+.2f} to {self.high:+.2f})."
        )


def edge_of(ours: Record, theirs: Record, year: float) -> Edge:
    found = differences(lambda x: sharpe(x, year), ours.excess, theirs.excess, _DRAWS)
    difference = sharpe(ours.excess, year) - sharpe(theirs.excess, year)
    return Edge(difference, *np.quantile(found, [0.025, 0.975]).tolist())


def shown(name: str, value: float) -> str:
    if math.isnan(value):
        return "undefined"
    if name in RATIOS or name == "turnover":
        return f"{value:.2f}"
    return f"{value:.2%}" if name in ("costs", "expected_shortfall") else f"{value:.1%}"
