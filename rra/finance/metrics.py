"""How a record has done. A ratio uses returns in excess of cash, and is NaN where undefined."""

import math

import numpy as np

from rra.finance.records import Record
from rra_envs.base.simulation import Array

_ROUNDING, _TAIL = 1e-12, 0.05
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


def shown(name: str, value: float) -> str:
    if math.isnan(value):
        return "undefined"
    if name in RATIOS or name == "turnover":
        return f"{value:.2f}"
    return f"{value:.2%}" if name in ("costs", "expected_shortfall") else f"{value:.1%}"
