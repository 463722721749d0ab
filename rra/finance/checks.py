"""Refuses prices that would bias a backtest, whether from a file, a download or a DataFrame."""

import math
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rra.finance.prices import structure
from rra_envs.markets.market import listed_in

_LARGE_MOVE, _NO_SPLIT_BELOW, _MAX_WEEKLY_MOVE, _MAX_MOVE = np.log([1.4, 1.55, 2.7, 8])
_HALVING_TOLERANCE, _WEEKEND, _WEEK = 0.035, 4, 7
_DEFAULT_MONTHLY_STD, _FEWEST_MOVES = 0.08, 12  # of log returns, for a shorter history
_STALE_DAYS, _STALE_ROWS = 100, 4
_MOST_NAMED = 5

Allowance = bool | Collection[str]


def first_few(texts: Iterable[str], count: int) -> str:
    """Joins the first few of `count` texts for a message, and says how many are left out."""
    others = count - _MOST_NAMED
    return "; ".join(islice(texts, _MOST_NAMED)) + f"; and {others:,} more" * (others > 0)


def _days(dates: pd.Index) -> Any:
    return (dates.to_numpy() - dates.to_numpy()[0]) / np.timedelta64(1, "D")


def _require_positive(prices: pd.DataFrame) -> None:
    """Refuses prices of 0 or less, except for zeros at the end, which mark a total loss."""
    table = prices.to_numpy()
    later = np.logical_or.accumulate(table[::-1] > 0, axis=0)[::-1]
    for row, column in np.argwhere((table < 0) | ((table == 0) & (later | ~later[0])))[:1]:
        raise ValueError(
            f"prices must be positive, but asset {prices.columns[column]} is {table[row, column]} "
            f"at {prices.index[row]:%Y-%m-%d}; {structure.advice_on_signs(table[:, column])}"
        )


def _require_not_stale(prices: pd.DataFrame) -> None:
    """Refuses a long run of one price, which hides a halt and looks free of risk.

    An asset that never moves by more than 1%, such as cash, is exempt.
    """
    days = _days(prices.index)
    for name, column in prices.items():
        rows = np.flatnonzero(column > 0)
        starts = np.flatnonzero(np.diff(column.to_numpy()[rows], prepend=np.nan) != 0)
        ends = np.append(starts[1:], len(rows)) - 1
        stale = (days[rows[ends]] - days[rows[starts]] > _STALE_DAYS) & (
            ends - starts >= _STALE_ROWS
        )
        for first, last in zip(rows[starts[stale]], rows[ends[stale]], strict=True):
            if column.max() > 1.01 * column.iloc[rows].min():
                raise ValueError(
                    f"{name} has gone stale: it stays at {column.iloc[first]:g} from "
                    f"{prices.index[first]:%Y-%m-%d} to {prices.index[last]:%Y-%m-%d}. Leave the "
                    'days without a price empty or, if these are real, give allow="stale"'
                )


def _looks_like_a_split(sizes: Any, spans: Any) -> Any:
    """Flags [date, asset] the absolute log returns `sizes`, over `spans` days, that are suspect."""
    sudden = (sizes > _MAX_WEEKLY_MOVE) | (np.abs(sizes - math.log(2)) < _HALVING_TOLERANCE)
    suspect = (sizes > _MAX_MOVE) | (sudden & (spans <= _WEEK))
    # Over a longer span, ordinary returns blur a split, so the asset's own volatility decides.
    for row, column in np.argwhere((sizes > _NO_SPLIT_BELOW) & (spans > _WEEKEND) & ~suspect):
        monthly = sizes[:, column] / np.sqrt(spans[:, column] / 30)
        monthly = monthly[~np.isnan(monthly)]
        std = 1.48 * np.median(monthly) if len(monthly) >= _FEWEST_MOVES else _DEFAULT_MONTHLY_STD
        std *= math.sqrt(spans[row, column] / 30)
        suspect[row, column] = sizes[row, column] > max(math.log(2) - 3 * std, 4 * std)
    return suspect


def large_moves(prices: pd.DataFrame, allowed: Allowance) -> list[str]:
    """Refuses a move that looks like a split or a change of unit, and returns notes on big ones.

    A move across a gap in which the asset was delisted is ignored, since no position earns it.
    """
    prices, days = prices.where(prices > 0), _days(prices.index)
    table, before = prices.to_numpy(), prices.ffill().shift().to_numpy()
    held = np.roll(listed_in(table, days), 1, axis=0)
    sizes = np.where(held, np.abs(np.log(table / before)), np.nan)
    days_before = pd.DataFrame(np.where(np.isnan(table), np.nan, days[:, None])).ffill().shift()
    suspect = _looks_like_a_split(sizes, days[:, None] - days_before.to_numpy())
    if isinstance(allowed, bool):
        allowed = list(prices.columns) * allowed
    names = [allowed] if isinstance(allowed, str) else list(map(str, allowed))
    suspect &= ~prices.columns.map(str).isin(names)

    def listed(moves: Any) -> str:
        places = np.argwhere(moves)
        named = (
            f"{prices.columns[y]} from {before[x, y]:g} to {table[x, y]:g} on "
            f"{prices.index[x]:%Y-%m-%d} ({table[x, y] / before[x, y] - 1:+.0%})"
            for x, y in places
        )
        return first_few(named, len(places))

    if suspect.any():
        raise ValueError(
            f"these moves look like an unadjusted split or a change of unit: {listed(suspect)}. "
            "Correct the data or, if the moves are real, name the assets in allow_jumps"
        )
    large = sizes > _LARGE_MOVE
    return [f"Large moves, taken as real: {listed(large)}."] if large.any() else []


def require_sound(prices: pd.DataFrame, allow: Collection[str]) -> None:
    """Runs every check on the prices except `large_moves` and those named in `allow`."""
    _require_positive(prices)
    structure.require_prices(prices, allow)
    if "stale" not in allow:
        _require_not_stale(prices)


def require_current(series: pd.DataFrame, dates: pd.Index, what: str) -> None:
    """Refuses a series whose latest value is overdue on any date, given its usual frequency."""
    for name, values in series.items():
        known = values.dropna().index
        gaps = np.diff(_days(known))
        usual = np.quantile(gaps, 0.9, method="higher") if len(gaps) else 0
        ages = (dates - known.to_series().reindex(dates, method="ffill")).dt.days
        overdue = ages.index[ages > max(2.5 * usual, 31)]
        if known[0] > dates[-1] or len(overdue):
            day = overdue[0] if len(overdue) else dates[-1]
            raise ValueError(
                f"{what} of {name} run from {known[0]:%Y-%m-%d} to {known[-1]:%Y-%m-%d}, and have "
                f"gone stale on {day:%Y-%m-%d}, while the prices run to {dates[-1]:%Y-%m-%d}. "
                'Add the later values or, if the last one still holds, give allow="stale"'
            )
