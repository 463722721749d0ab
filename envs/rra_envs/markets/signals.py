"""What an agent sees of a market: free of the prices' scale, and from the past alone.

Each is about 1 in size by construction, so no scaler is fitted. Averages fade by half-lives in
years, which moves them smoothly and suits any frequency.
"""

import numpy as np
import pandas as pd

from rra_envs.base.simulation import Array
from rra_envs.markets.market import Market

LIMIT = 3.0
_WEEK, _FORTNIGHT, _MONTH, _SEASON, _YEARS = 1 / 52, 1 / 26, 1 / 12, 1 / 3, 2.0
_TRENDS = {"week": _WEEK, "month": _MONTH, "season": _SEASON, "years": _YEARS}
SIGNALS = (*(f"trend of {x}" for x in _TRENDS), "volatility", "correlation")
"""Of each asset, against the others."""


def _average(values: Array, half_life: float) -> Array:
    """NaN until it has a few values. A gap leaves it as it is."""
    faded = pd.DataFrame(values).ewm(halflife=max(half_life, 3), min_periods=4, ignore_na=True)
    return faded.mean().to_numpy()


def _volatility(returns: Array, half_life: float) -> Array:
    return np.asarray(np.sqrt(_average(returns**2, half_life).clip(1e-16)))


def _trend(shocks: Array, half_life: float) -> Array:
    """Standard normal, where the shocks are."""
    share = 1 - 0.5 ** (1 / max(half_life, 0.5))
    faded = pd.DataFrame(np.nan_to_num(shocks)).ewm(alpha=share, adjust=False).mean()
    return np.asarray(faded.to_numpy() * np.sqrt((2 - share) / share))


def _mean(values: Array, counted: Array) -> Array:
    """[date, 1], over the assets; NaN where none counts."""
    counted = counted & ~np.isnan(values)
    counts = counted.sum(axis=1, keepdims=True)
    totals = np.where(counted, values, 0).sum(axis=1, keepdims=True)
    return np.asarray(totals / np.where(counts, counts, np.nan))


def _bounded(values: Array) -> Array:
    return np.nan_to_num(values).clip(-LIMIT, LIMIT)


def _surprises(series: Array, year: float) -> list[Array]:
    """How far each stands from its level over years, and over a month."""
    gaps = [series - _average(series, x * year) for x in (_YEARS, _MONTH)]
    return [x / np.sqrt(_average(x**2, _YEARS * year).clip(1e-300)) for x in gaps]


def signals_of(market: Market, features: Array | None) -> tuple[Array, Array]:
    """The `SIGNALS` [date, signal, asset], and the market's conditions [date, condition]."""
    year, listed = market.year, market.listed
    returns = np.full(market.prices.shape, np.nan)
    np.log(market.growth, out=returns[1:], where=market.priced[1:] & listed[:-1])
    common = _mean(returns, listed)
    shocks, common_shocks = (x / _volatility(x, _SEASON * year) for x in (returns, common))
    correlations = _average(shocks * common_shocks, _SEASON * year)

    def against_others(values: Array) -> Array:
        values = _bounded(values - _mean(values, listed))
        return np.nan_to_num(np.where(listed, values - _mean(values, listed), 0)).astype(np.float32)

    signals = [against_others(_trend(shocks, x * year)) for x in _TRENDS.values()]
    signals.append(against_others(2 * np.log(_volatility(returns, _MONTH * year))))
    signals.append(against_others(4 * correlations))

    usual = _volatility(common, _YEARS * year)
    turbulence = 2 * np.log(_volatility(common, _FORTNIGHT * year) / usual)
    conditions = [_trend(common_shocks, _SEASON * year), turbulence]
    if features is not None:
        conditions += _surprises(features, year)
    return np.stack(signals, axis=1), _bounded(np.hstack(conditions)).astype(np.float32)
