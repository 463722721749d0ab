"""Returns, as fractions, and the prices that would earn them."""

import numpy as np
import pandas as pd

_UNITS = {"fraction": 1.0, "percent": 0.01}
_MISSING = [-99.99, -999, -999.99, -9999]
_MISSING_FRACTIONS = [-66, -77, -88, -99]  # CRSP's, which in percent might be real
_MOST_AS_FRACTIONS, _LEAST_IN_PERCENT = 2.0, 4.0  # a year's volatility, in the table's own numbers
_FEWEST_FOR_A_LOSS = 20
_ROUNDING = 1e-4


def _unit_of(returns: pd.DataFrame) -> str:
    returns = returns.mask(returns.isin(_MISSING_FRACTIONS))
    days = np.diff(returns.index.to_numpy()) / np.timedelta64(1, "D")
    periods = 365.25 / np.median(days) if len(days) else 12
    yearly = returns.abs().mean().median() * 1.25 * np.sqrt(periods)  # as of a normal distribution
    if yearly > _LEAST_IN_PERCENT or (returns < -1).sum(axis=None) > 0.05 * returns.count().sum():
        return "percent"
    if yearly > _MOST_AS_FRACTIONS:
        raise ValueError('the returns may be in either unit: give unit="fraction" or "percent"')
    return "fraction"


def _require_returns(returns: pd.DataFrame) -> None:
    if returns.count().sum() < _FEWEST_FOR_A_LOSS or (returns <= 0).any(axis=None):
        return
    middle = returns.median().median()
    if abs(middle - 1) < 0.1 and returns.std().median() < 0.3:
        raise ValueError("the returns are all near 1, as gross returns are: take 1 off them")
    if middle > 2:
        raise ValueError("the returns are all above 0, as prices are: give them as prices")


def as_fractions(returns: pd.DataFrame, unit: str | None) -> pd.DataFrame:
    """With NaN for each marker of a missing one. With no `unit`, their size has to tell it."""
    if unit not in (None, *_UNITS):
        raise ValueError(f'unit must be "fraction" or "percent", not {unit!r}')
    _require_returns(returns := returns.mask(returns.isin(_MISSING)))
    if (unit := unit or _unit_of(returns)) == "fraction":
        returns = returns.mask(returns.isin(_MISSING_FRACTIONS))
    for row, column in np.argwhere(returns.to_numpy() * _UNITS[unit] < -1)[:1]:
        raise ValueError(
            f"the return of {returns.columns[column]} is {returns.iloc[row, column]} on "
            f"{returns.index[row]:%Y-%m-%d}, a loss of more than all. Leave a missing one empty"
            + ', or give unit="percent"'
            * (unit == "fraction")
        )
    return returns * _UNITS[unit]


def compounded(returns: pd.DataFrame) -> pd.DataFrame:
    """Prices from 1 on the date of each asset's first return, which so is never earned.

    An earlier price would tell that the asset is about to be listed.
    """
    first = returns.notna().cumsum().eq(1) & returns.notna()
    return (1 + returns.mask(first, 0)).cumprod().dropna(how="all")


def adjusted(prices: pd.DataFrame, returns: pd.DataFrame) -> pd.DataFrame:
    """The prices, each scaled from any date on which its return says otherwise, as at a split."""
    filled = prices.ffill()
    ratios = filled / filled.shift()
    differs = (1 + returns - ratios).abs() > _ROUNDING
    factors = ((1 + returns) / ratios).where(differs & (ratios > 0), 1).cumprod()
    return (filled * factors).where(prices.notna() | returns.notna())
