"""Converts returns to fractions, and to the prices that would earn them."""

import numpy as np
import pandas as pd

from rra.finance.prices.structure import rank_autocorrelation

_UNITS = {"fraction": 1.0, "percent": 0.01}
_MISSING = [-99, -99.9, -99.99, -999, -999.99, -9999]
_MISSING_FRACTIONS = [-66, -77, -88]  # CRSP's, which in percent might be real
_MOST_AS_FRACTIONS, _LEAST_IN_PERCENT = 1.0, 4.0  # annualised volatility, in the table's units
_FEWEST_ROWS, _MOST_STEADY_GAIN = 12, 0.3  # the annual return of a series as smooth as a rate
_ROUNDING = 1e-4


def _periods_per_year(returns: pd.DataFrame) -> float:
    days = np.diff(returns.index.to_numpy()) / np.timedelta64(1, "D")
    return float(365.25 / np.median(days)) if len(days) else 12


def _unit_of(returns: pd.DataFrame) -> str:
    returns, periods = returns.mask(returns.isin(_MISSING_FRACTIONS)), _periods_per_year(returns)
    volatility = returns.abs().mean().median() * 1.25 * np.sqrt(periods)  # 1.25 if normal
    if (
        volatility > _LEAST_IN_PERCENT
        or (returns < -1).sum(axis=None) > 0.05 * returns.count().sum()
    ):
        return "percent"
    # Read as fractions, a calm asset's percentages would reliably double it each year.
    is_sure = (returns.count() >= _FEWEST_ROWS) & (returns.mean() > 3 * returns.sem())
    if volatility > _MOST_AS_FRACTIONS or (returns.mean() * periods * is_sure).median() > 1:
        raise ValueError('the returns may be in either unit: give unit="fraction" or "percent"')
    return "fraction"


def _require_returns(returns: pd.DataFrame, scale: float) -> None:
    """Refuses a column of gross returns or of price levels. `scale` converts to fractions."""
    periods = _periods_per_year(returns)
    for name, column in returns.loc[:, returns.count() >= _FEWEST_ROWS].items():
        is_gross = column.between(0.7, 1.3).mean() > 0.9
        if abs(column.median()) * scale * periods < _MOST_STEADY_GAIN and not is_gross:
            continue
        if rank_autocorrelation(column.to_numpy()) > 0.85 or (
            column.median() > 5 and column.min() > 0
        ):
            raise ValueError(
                f"the values of {name} follow on from each other, as prices or cumulative returns "
                "do: give prices as such, or a file's returns with column="
            )
        if is_gross:
            raise ValueError(
                f"the returns of {name} are near 1, like prices or gross ones: take 1 off those"
            )


def as_fractions(returns: pd.DataFrame, unit: str | None) -> pd.DataFrame:
    """Converts returns to fractions, with NaN for missing-value codes. No `unit` means infer it."""
    if unit not in (None, *_UNITS):
        raise ValueError(f'unit must be "fraction" or "percent", not {unit!r}')
    returns = returns.mask(returns.round(3).isin(_MISSING))
    _require_returns(returns, _UNITS[unit or "percent"])
    if (unit := unit or _unit_of(returns)) == "fraction":
        _require_returns(returns := returns.mask(returns.isin(_MISSING_FRACTIONS)), 1)
    for row, column in np.argwhere(returns.to_numpy() * _UNITS[unit] < -1)[:1]:
        raise ValueError(
            f"the return of {returns.columns[column]} is {returns.iloc[row, column]} on "
            f"{returns.index[row]:%Y-%m-%d}, a loss of more than all. Leave a missing one empty"
            + ', or give unit="percent"'
            * (unit == "fraction")
        )
    return returns * _UNITS[unit]


def compounded(returns: pd.DataFrame) -> pd.DataFrame:
    """Returns prices that start at 1 on the date of each asset's first return.

    That first return is never earned: an earlier price would reveal that the asset is about to be
    listed.
    """
    first = returns.notna().cumsum().eq(1) & returns.notna()
    return (1 + returns.mask(first, 0)).cumprod().dropna(how="all")


def adjusted(prices: pd.DataFrame, returns: pd.DataFrame, rounding: float) -> pd.DataFrame:
    """Returns the prices, rescaled from each date on which the return disagrees, as at a split."""
    filled = prices.ffill()
    ratios = filled / filled.shift()
    differs = (1 + returns - ratios).abs() > _ROUNDING + rounding
    factors = ((1 + returns) / ratios).where(differs & (ratios > 0), 1).cumprod()
    return (filled * factors).where(prices.notna() | returns.notna())
