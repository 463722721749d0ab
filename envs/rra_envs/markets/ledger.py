"""The accounting of a portfolio, for training and backtests alike. `Market` calls it.

Weights are shares of wealth, and what they leave is cash. Numba's cache is a pickle, so these are
compiled once in each process.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from rra_envs.base.simulation import Array

OPEN, CLOSED, ABSENT = range(3)
"""An asset has a price; has none today, and cannot be traded; is not yet or no longer listed."""
GROWTH, CASH_GROWTH, TURNOVER, COST, BORROWING, TOTALS = range(6)

F = TypeVar("F", bound=Callable[..., Any])


def _compiled(function: F) -> F:
    return numba.njit(error_model="numpy", nogil=True)(function)  # type: ignore[no-any-return]


@_compiled
def _fit(sizes: Array, listed: Array, free: Array, total: float, cap: float) -> None:
    """Scales `sizes` to the total, and then shifts them alike so as to keep it within [0, cap]."""
    scale, shift = 0.0, 0.0
    for size in sizes:
        scale += size
    for i in range(len(sizes)):
        free[i] = listed[i]
        sizes[i] = total * sizes[i] / scale if scale > 0 else 0.0
    while True:
        below = above = rest = count = 0.0
        for i in range(len(sizes)):
            if free[i]:
                below += max(-(sizes[i] + shift), 0.0)
                above += max(sizes[i] + shift - cap, 0.0)
        if not below + above > 0:
            break
        # Those on the side with the greater excess are sure to end on their bound.
        for i in range(len(sizes)):
            if free[i] and (sizes[i] + shift < 0 if below >= above else sizes[i] + shift - cap > 0):
                sizes[i], free[i] = 0.0 if below >= above else cap, False
                total -= sizes[i]
            elif free[i]:
                rest, count = rest + sizes[i], count + 1
        shift = (total - rest) / count
    for i in range(len(sizes)):
        if free[i]:
            sizes[i] += shift


@_compiled
def allocate(
    wishes: Array,
    exposures: Array,
    dates: Array,
    listed: Array,
    growth: Array,
    short: bool,
    cap: float,
    least: float,
    most: float,
    volatility: float,
    window: int,
) -> None:
    """Turns each lane's wishes into weights, in place. Any `volatility` sets the exposure."""
    assets = wishes.shape[1]
    signs, free = np.empty(assets), np.empty(assets, np.bool_)
    for lane in range(len(wishes)):
        sizes, date, exposure, wished = wishes[lane], dates[lane], exposures[lane], 0.0
        for i in range(assets):
            signs[i] = -1.0 if short and sizes[i] < 0 else 1.0
            sizes[i] = signs[i] * sizes[i] if listed[date, i] else 0.0
            wished += sizes[i]
        if wished <= 0:
            exposure = least
            for i in range(assets):
                sizes[i] = listed[date, i]
        elif volatility > 0:
            _fit(sizes, listed[date], free, 1.0, cap)
            squares, first, gross = 0.0, max(date - window, 0), 0.0
            for size in sizes:
                gross += size  # which the cap may hold below 1
            for row in range(first, date):
                gain = 0.0
                for i in range(assets):
                    gain += signs[i] * sizes[i] * (growth[row, i] - 1)
                squares += (gain / gross) ** 2
            exposure = volatility / math.sqrt(squares / (date - first)) if squares else least
        _fit(sizes, listed[date], free, min(max(exposure, least), most), cap)
        for i in range(assets):
            sizes[i] *= signs[i]


@_compiled
def _trade(
    held: Array, order: Array, status: Array, rebalancing: bool, fee: float, trades: Array
) -> float:
    """Sells what is absent and, if `rebalancing`, takes what is open to the order. Gives turnover.

    The fee comes out of what is invested, so that cash is never overdrawn.
    """
    ordered = stuck = movable = 0.0
    for i in range(len(held)):
        ordered += abs(order[i])
        if status[i] == OPEN and rebalancing:
            movable += abs(order[i])
        elif status[i] != ABSENT:
            stuck += abs(held[i])
    scale = min(max(ordered - stuck, 0.0) / movable, 1.0) if movable else 0.0
    purse, kept = max(1 - stuck / max(ordered, 1.0), 1e-12), 1.0
    # kept = 1 - fee * sum |kept * wanted - held| / purse. The sum is linear between changes of
    # sign, so Newton's method is exact once the signs settle.
    for _ in range(len(held) + 1):
        have = want = 0.0
        for i in range(len(held)):
            if status[i] == ABSENT or (status[i] == OPEN and rebalancing):
                wanted = scale * order[i] * (status[i] == OPEN)
                sign = 1.0 if kept * wanted > held[i] else -1.0
                have, want = have + sign * held[i], want + sign * wanted
        previous, kept = kept, max((purse + fee * have) / (purse + fee * want), 0.0)
        if abs(kept - previous) < 1e-15:
            break
    turnover = 0.0
    for i in range(len(held)):
        if status[i] == ABSENT or (status[i] == OPEN and rebalancing):
            wanted = kept * scale * order[i] * (status[i] == OPEN)
            trades[i] += wanted - held[i]
            turnover += abs(wanted - held[i])
            held[i] = wanted
    return turnover


@_compiled
def hold(
    dates: Array,
    periods: int,
    due_dates: Array,
    orders: Array,
    held: Array,
    waiting: Array,
    totals: Array,
    trades: Array,
    growth: Array,
    cash_growth: Array,
    status: Array,
    changing: Array,
    fee: float,
    borrowing_fees: Array,
) -> None:
    """At each close: trades if an order is due, and lets the weights drift to the next.

    `waiting` marks the assets that were closed when it came due. When one opens, it is repeated.
    """
    for lane in range(len(held)):
        weights, wealth, safe, turnover, borrowing = held[lane], 1.0, 1.0, 0.0, 0.0
        for date in range(dates[lane], min(dates[lane] + periods, len(growth))):
            due, traded = date == due_dates[lane], 0.0
            if due or changing[date]:
                order, rebalancing = orders[lane, -2 if date >= due_dates[lane] else -1], due
                for i in range(len(weights)):
                    rebalancing |= waiting[lane, i] and status[date, i] == OPEN
                    wanted = (order[i] != 0 or weights[i] != 0) if due else waiting[lane, i]
                    waiting[lane, i] = wanted and status[date, i] == CLOSED
                traded = _trade(weights, order, status[date], rebalancing, fee, trades[lane])
            kept = 1 - fee * traded
            cash, assets, owed = kept, 0.0, 0.0
            for i in range(len(weights)):
                cash -= weights[i]
                owed += borrowing_fees[date] * max(-weights[i], 0.0)
                weights[i] *= growth[date, i]
                assets += weights[i]
            grown = max(cash * cash_growth[date] + assets - owed, 0.0)
            for i in range(len(weights)):
                weights[i] = weights[i] / grown if grown else 0.0
            wealth, safe = wealth * grown, safe * cash_growth[date]
            turnover, borrowing = turnover + traded, borrowing + owed
        totals[GROWTH, lane], totals[CASH_GROWTH, lane] = wealth, safe
        totals[TURNOVER, lane], totals[COST, lane] = turnover, fee * turnover
        totals[BORROWING, lane] = borrowing
