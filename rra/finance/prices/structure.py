"""Infers what a table's columns are from their numbers alone, for files and DataFrames alike.

Each function takes floats [date, column], by ascending date, with NaN for a missing value. "Bars"
are one asset's open, high, low and close (OHLC).
"""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rra.finance.prices.numbers import Array
from rra.settings.checks import one_of

CHECKS = "bars", "returns", "stale"
_AS_RETURNS = "give them as returns: read_returns, returns= or --returns"
_ONLY_THE_CLOSE = (
    'Keep only its close (column= for a file) or, for separate assets, give allow="bars"'
)
_SAMPLED_ROWS, _WIDEST_BAR, _MOST_MOVES_IN_A_BAR = 32, 0.3, 10
_FEWEST_ROWS = 20  # to estimate an autocorrelation from


def allowed(allow: str | Collection[str]) -> set[str]:
    """Returns the names of the checks that the user has turned off. Refuses an unknown one."""
    return {one_of(x, CHECKS, "check") for x in ([allow] if isinstance(allow, str) else allow)}


@contextmanager
def _ignoring_nan_warnings() -> Iterator[None]:
    """Lets a statistic of no numbers be NaN, which then fails every comparison."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def _logs(table: Array) -> Array:
    return np.log(np.where(table > 0, table, np.nan), order="F")


def _median_abs(values: Array) -> Any:
    return np.nanmedian(np.abs(values), axis=0)


class Bars(NamedTuple):
    """The positions, among a table's columns, of one asset's OHLC fields."""

    high: int
    low: int
    inside: list[int]
    """The columns between the high and the low: the open and the close, in any order, or more."""


def _nearly_always(above: Array, below: Array) -> bool:
    both = ~np.isnan(above + below)
    return both.sum() > 1 and bool((above >= below)[both].mean() >= 0.98)


def _near(logs: Array, inner: int) -> tuple[Array, float]:
    """Returns the columns within a few moves of column `inner`, lowest first, and its mean move."""
    rows = np.flatnonzero(~np.isnan(logs[:, inner]))
    sample = logs[rows[:: max(len(rows) // _SAMPLED_ROWS, 1)]]
    gaps, move = sample - sample[:, [inner]], np.abs(np.diff(logs[rows, inner])).mean()
    reach = min(_MOST_MOVES_IN_A_BAR * move, _WIDEST_BAR)
    near = np.flatnonzero((np.abs(gaps) <= reach).mean(axis=0) > 0.8)
    return near[np.argsort(np.nanmean(gaps[:, near], axis=0))], move


def _bars_around(logs: Array, inner: int) -> Bars | None:
    near, rows = _near(logs, inner)[0], np.flatnonzero(~np.isnan(logs[:, inner]))
    others = [int(x) for x in near if x != inner]
    high = next((x for x in others[::-1] if _nearly_always(logs[:, x], logs[:, inner])), None)
    low = next((x for x in others if _nearly_always(logs[:, inner], logs[:, x])), None)
    if high is None or low is None or high == low:
        return None
    inside = [
        x
        for x in range(logs.shape[1])
        if x not in (high, low) and _nearly_always(logs[:, high], logs[:, x])
        if _nearly_always(logs[:, x], logs[:, low])
    ]
    # Assets may keep their order too, but then each keeps its place between the others.
    places = (logs[:, inside] - logs[:, [low]]) / (logs[:, [high]] - logs[:, [low]])
    varies = (_median_abs(np.diff(places, axis=0)) > 0.12).any()
    return Bars(high, low, inside) if varies and len(rows) > (1 if inside[1:] else 4) else None


def bars_in(table: Array) -> Bars | None:
    """Finds a high and a low that tightly enclose other columns on nearly every date, or None."""
    if table.shape[1] < 3:
        return None
    with _ignoring_nan_warnings():
        logs = _logs(table)
        return next(filter(None, (_bars_around(logs, x) for x in range(table.shape[1]))), None)


def close_in(table: Array, bars: Bars) -> int | None:
    """Returns the position of the close: the column that the next day's open is nearest to.

    Returns None if in doubt, or if another column moves as a price does: that may be the adjusted
    close, or another asset.
    """
    if len(bars.inside) != 2:
        return None
    with _ignoring_nan_warnings():
        logs = _logs(table)
        one, other = bars.inside
        gaps = {x: _median_abs(logs[1:, y] - logs[:-1, x]) for x, y in ((one, other), (other, one))}
        close, opening = sorted(gaps, key=gaps.__getitem__)
        others = np.delete(logs, [bars.high, bars.low, *bars.inside], axis=1)
        relative_move = _median_abs(np.diff(others, axis=0)) / _median_abs(np.diff(logs[:, close]))
        is_alone = not ((relative_move > 0.2) & (relative_move < 3)).any()
        return close if gaps[close] < 0.6 * gaps[opening] and is_alone else None


def rounding_of(values: Array) -> float:
    """Returns the largest rounding error of the values: half a unit in their last decimal place."""
    known = values[~np.isnan(values)]
    return 0.5 / next((10**x for x in range(8) if (known.round(x) == known).all()), 1e8)


def returns_among(prices: Array, others: Array) -> tuple[int, float] | None:
    """Finds the column of `others` that holds the returns of `prices` [date].

    Returns its position and the factor that converts it to fractions, or None. The column must be
    near the prices' own changes and, unlike a benchmark's returns, seldom below them. Of two such
    columns it takes the larger, which includes dividends.
    """
    found = []
    with _ignoring_nan_warnings():
        ratios, steps = prices[1:] / prices[:-1], np.diff(prices)
        simple, logs = ratios - 1, np.log(ratios)
        for place, values in enumerate(others[1:].T):
            meanings = simple, 100 * simple, logs, 100 * logs, steps
            errors = np.nan_to_num(
                [_median_abs(values - x) / _median_abs(x) for x in meanings], nan=9
            )
            if (best := int(errors.argmin())) > 1 or errors[best] > 0.25:
                continue
            gains = (values * 0.01**best - simple)[(values > -99) & ~np.isnan(simple)]
            slack = rounding_of(values) * 0.01**best + 2 * rounding_of(prices) / np.nanmin(prices)
            if (gains < -slack - 1e-9).mean() < 0.1:
                found.append((gains.mean(), place, 0.01**best))
    return max(found)[1:] if found else None


def rank_autocorrelation(values: Array) -> float:
    """Returns the lag-1 rank autocorrelation, which is near 1 for prices and 0 for returns."""
    ranks = pd.Series(values).dropna().rank().to_numpy()
    with _ignoring_nan_warnings():
        return float(np.corrcoef(ranks[1:], ranks[:-1])[0, 1]) if len(ranks) > 2 else np.nan


def _is_uncorrelated(values: Array) -> bool:
    values = values[values > 0]
    if len(values) < _FEWEST_ROWS or values.std() < 1e-3 * values.mean():
        return False
    if abs(np.median(values) - 1) < 0.1 and rank_autocorrelation(values) < 0.1:
        return True
    # One random walk in a thousand has an autocorrelation this low (Dickey and Fuller's table).
    return rank_autocorrelation(values) < min(1 - 30 / len(values), 0.75)


def _duplicate_pair_in(table: Array) -> tuple[int, int] | None:
    """Finds two columns that look like fields of one asset, and returns their positions.

    Either their gap closes again within a day's move, as between an open and a close, or they are
    the only two columns and move alike except for rounding, as a bid and an ask do.
    """
    with _ignoring_nan_warnings():
        logs = _logs(table)
        if table.shape[1] == 2 and len(table) > _FEWEST_ROWS:
            steps = np.abs(np.diff(logs[:, 0] - logs[:, 1]))
            slack = 4 * rounding_of(table) / np.nanmin(table)
            is_finer = slack < 0.1 * _median_abs(np.diff(logs[:, 0]))
            if is_finer and (steps <= slack).mean() > 0.9 and np.nanmax(steps) > 1e-9:
                return 0, 1
        for one in range(logs.shape[1]):
            near, move = _near(logs, one)
            for other in near[near > one].tolist():
                gaps = (gaps := logs[:, other] - logs[:, one])[~np.isnan(gaps)]
                steps = np.diff(gaps)
                is_noise = len(gaps) > 2 * _FEWEST_ROWS and gaps.var() < 1.2 * steps.var()
                is_noise = is_noise and np.abs(steps).mean() > 0.25 * move
                if is_noise and not _is_uncorrelated(table[:, one]):
                    return one, other
    return None


def advice_on_signs(values: Array) -> str:
    """Returns the advice for an error about a column of prices with a value of 0 or less."""
    values = values[~np.isnan(values)]
    if (values < 0).mean() > 0.15 and np.median(np.abs(values)) < 20:
        return f"these look like returns, so {_AS_RETURNS}"
    return "leave a missing one empty"


def require_prices(prices: pd.DataFrame, allow: Collection[str]) -> None:
    """Refuses columns that are one asset's bars, or returns."""
    table, names = prices.to_numpy(), prices.columns
    if "bars" not in allow and (bars := bars_in(table)):
        inside = " and ".join(str(names[x]) for x in bars.inside[:3])
        raise ValueError(
            f"{names[bars.high]} and {names[bars.low]} enclose {inside} as a high and a low do, so "
            f"these are one asset's bars. {_ONLY_THE_CLOSE}"
        )
    if "bars" not in allow and (pair := _duplicate_pair_in(table)):
        raise ValueError(
            f"{names[pair[0]]} and {names[pair[1]]} keep together, as two fields of one asset's "
            f"bars do. {_ONLY_THE_CLOSE}"
        )
    for name, values in zip(names, table.T, strict=True) if "returns" not in allow else ():
        if _is_uncorrelated(values):
            raise ValueError(
                f"the values of {name} do not follow from one date to the next, as prices do. If "
                f"they are gross returns, take 1 off and {_AS_RETURNS}. For a volume or the like, "
                'choose the prices with column=. If they are prices, give allow="returns"'
            )
