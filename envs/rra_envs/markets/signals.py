"""The signals that a backtest's agent uses. They are scale-free, and use past data only.

Each is of order 1 by construction, so no scaler is fitted. The moving averages are exponentially
weighted, with half-lives given in years, so they change smoothly and suit any data frequency.
"""

import numpy as np
import pandas as pd

from rra_envs.base.simulation import Array
from rra_envs.markets.market import Market

LIMIT = 3.0
_WEEK, _FORTNIGHT, _MONTH, _SEASON, _YEARS = 1 / 52, 1 / 26, 1 / 12, 1 / 3, 2.0
_TRENDS = {"week": _WEEK, "month": _MONTH, "season": _SEASON, "years": _YEARS}
SIGNALS = (*(f"trend of {x}" for x in _TRENDS), "volatility", "correlation")
"""The names of the per-asset signals. Each is demeaned across the assets on every date."""


def _ewma(values: Array, half_life: float) -> Array:
    """Returns an exponentially weighted moving average, which skips gaps and needs 4 values."""
    smoothed = pd.DataFrame(values).ewm(halflife=max(half_life, 3), min_periods=4, ignore_na=True)
    return smoothed.mean().to_numpy()


def _ewma_volatility(returns: Array, half_life: float) -> Array:
    return np.asarray(np.sqrt(_ewma(returns**2, half_life).clip(1e-16)))


def _trend(shocks: Array, half_life: float) -> Array:
    """Returns an EWMA of the shocks, scaled to be standard normal if they are."""
    alpha = 1 - 0.5 ** (1 / max(half_life, 0.5))
    smoothed = pd.DataFrame(np.nan_to_num(shocks)).ewm(alpha=alpha, adjust=False).mean()
    return np.asarray(smoothed.to_numpy() * np.sqrt((2 - alpha) / alpha))


def _cross_sectional_mean(values: Array, counted: Array) -> Array:
    """Returns the mean [date, 1] over the `counted` assets, or NaN where there are none."""
    counted = counted & ~np.isnan(values)
    counts = counted.sum(axis=1, keepdims=True)
    totals = np.where(counted, values, 0).sum(axis=1, keepdims=True)
    return np.asarray(totals / np.where(counts, counts, np.nan))


def _clipped(values: Array) -> Array:
    return np.nan_to_num(values).clip(-LIMIT, LIMIT)


def _z_scores(series: Array, periods_per_year: float) -> list[Array]:
    """Returns the series' standardised deviations from their two-year and one-month averages."""
    deviations = [series - _ewma(series, x * periods_per_year) for x in (_YEARS, _MONTH)]
    return [x / np.sqrt(_ewma(x**2, _YEARS * periods_per_year).clip(1e-300)) for x in deviations]


def signals_of(market: Market, features: Array | None) -> tuple[Array, Array]:
    """Returns the `SIGNALS` [date, signal, asset] and the market conditions [date, condition].

    The conditions are the market's trend and turbulence, and two z-scores of each feature.
    """
    periods_per_year, listed = market.periods_per_year, market.listed
    returns = np.full(market.prices.shape, np.nan)
    np.log(market.growth, out=returns[1:], where=market.priced[1:] & listed[:-1])
    market_returns = _cross_sectional_mean(returns, listed)
    shocks, market_shocks = (
        x / _ewma_volatility(x, _SEASON * periods_per_year) for x in (returns, market_returns)
    )
    correlations = _ewma(shocks * market_shocks, _SEASON * periods_per_year)

    def demeaned(values: Array) -> Array:
        values = _clipped(values - _cross_sectional_mean(values, listed))
        return np.nan_to_num(
            np.where(listed, values - _cross_sectional_mean(values, listed), 0)
        ).astype(np.float32)

    signals = [demeaned(_trend(shocks, x * periods_per_year)) for x in _TRENDS.values()]
    signals.append(demeaned(2 * np.log(_ewma_volatility(returns, _MONTH * periods_per_year))))
    signals.append(demeaned(4 * correlations))

    long_run = _ewma_volatility(market_returns, _YEARS * periods_per_year)
    turbulence = 2 * np.log(
        _ewma_volatility(market_returns, _FORTNIGHT * periods_per_year) / long_run
    )
    conditions = [_trend(market_shocks, _SEASON * periods_per_year), turbulence]
    if features is not None:
        conditions += _z_scores(features, periods_per_year)
    return np.stack(signals, axis=1), _clipped(np.hstack(conditions)).astype(np.float32)
