"""Synthetic prices, in which it is known what there is to learn."""

import numpy as np
import pandas as pd

_TRADING_DAYS = 252
_TREND_LIFE, _REGIME_LIFE = 126, 63  # days
_TREND_STD = 0.3  # the standard deviation of the assets' annualised expected returns
_MARKET_RETURN, _MARKET_VOLATILITY, _IDIOSYNCRATIC_VOLATILITY = 0.12, 0.12, 0.22


def synthetic_prices(
    assets: int = 12, years: float = 20, *, planted: bool = True, seed: int = 0
) -> pd.DataFrame:
    """Returns daily prices of identically distributed assets that share one market factor.

    If `planted`, each has a hidden trend that lasts about half a year, and for a quarter of the
    time the market is turbulent and earns nothing. If not, equal weights cannot be beaten.
    """
    random, days = np.random.default_rng(seed), round(years * _TRADING_DAYS)
    trends, turbulent = np.zeros((days, assets)), np.zeros((days, 1), bool)
    if planted:
        persistence = 1 - 1 / _TREND_LIFE
        trends = random.normal(0, _TREND_STD / _TRADING_DAYS, (days, assets))
        for day in range(1, days):
            trends[day] = persistence * trends[day - 1] + np.sqrt(1 - persistence**2) * trends[day]
        spells = np.cumsum(random.random(days) < 1 / _REGIME_LIFE)
        turbulent = (random.random(spells[-1] + 1) < 0.25)[spells, None]
    market = np.where(turbulent, 2.5, 1) * _MARKET_VOLATILITY * random.normal(size=(days, 1))
    noise = (market + _IDIOSYNCRATIC_VOLATILITY * random.normal(size=(days, assets))) / np.sqrt(
        _TRADING_DAYS
    )
    returns = np.where(turbulent, 0, _MARKET_RETURN / _TRADING_DAYS) + trends + noise
    # Nine holidays a year leave 252 days.
    weekdays = pd.bdate_range("2000-01-03", periods=2 * days, name="Date")
    dates = weekdays[np.arange(2 * days) % 29 != 28][:days]
    names = [f"A{number + 1}" for number in range(assets)]
    return pd.DataFrame(100 * np.cumprod(1 + returns, axis=0), dates, names)
