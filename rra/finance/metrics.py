"""Performance metrics. The ratios use returns in excess of cash, and are NaN where undefined."""

import math

import numpy as np

from rra.finance.records import Record
from rra_envs.base.simulation import Array

_ROUNDING, _TAIL = 1e-12, 0.05
RATIOS = "sharpe", "sortino", "calmar"


def _ratio(numerator: float, risk: float) -> float:
    return float(numerator / risk) if risk > _ROUNDING else math.nan


def _std(returns: Array) -> float:
    return float(returns.std(ddof=1)) if len(returns) > 1 else math.nan


def _wealth(returns: Array) -> Array:
    return np.cumprod((1 + returns).clip(0))


def annual_return(returns: Array, periods_per_year: float) -> float:
    """Returns the compound annual growth rate."""
    return float(_wealth(returns)[-1] ** (periods_per_year / len(returns)) - 1)


def drawdowns(returns: Array) -> Array:
    """Returns each period's fractional loss from the highest wealth so far, which starts at 1."""
    wealth = _wealth(returns)
    return np.asarray(1 - wealth / np.maximum.accumulate(wealth).clip(1))


def sharpe(excess: Array, periods_per_year: float) -> float:
    """Returns the annualised Sharpe ratio of the excess returns."""
    return _ratio(excess.mean() * math.sqrt(periods_per_year), _std(excess))


def metrics_of(record: Record, periods_per_year: float) -> dict[str, float]:
    returns, excess = record.returns.to_numpy(), record.excess
    downside = math.sqrt(np.square(excess.clip(max=0)).mean())
    worst = np.sort(returns)[: int((len(returns) - 1) * _TAIL) + 1]
    return {
        "annual_return": annual_return(returns, periods_per_year),
        "volatility": _std(returns) * math.sqrt(periods_per_year),
        "sharpe": sharpe(excess, periods_per_year),
        "sortino": _ratio(excess.mean() * math.sqrt(periods_per_year), downside),
        "calmar": _ratio(annual_return(excess, periods_per_year), drawdowns(excess).max()),
        "max_drawdown": float(drawdowns(returns).max()),
        "expected_shortfall": float(-worst.mean()),
        "turnover": float(record.periods["turnover"].mean() * periods_per_year),
        "costs": float(record.periods["cost"].mean() * periods_per_year),
        "exposure": float(record.exposure.mean()),
    }


def formatted(name: str, value: float) -> str:
    if math.isnan(value):
        return "undefined"
    if name == "objective":
        return f"{value:.4g}"
    if name in RATIOS or name == "turnover":
        return f"{value:.2f}"
    return f"{value:.2%}" if name in ("costs", "expected_shortfall") else f"{value:.1%}"
