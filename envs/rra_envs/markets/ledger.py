"""The accounting of a portfolio, for training and backtests alike. `Market` calls it.

Weights are fractions of wealth, and the remainder is cash. Numba's cache is a pickle, so these
functions are compiled again in each process.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from rra_envs.base.simulation import Array

OPEN, CLOSED, ABSENT = range(3)
"""An asset's status on a date: priced; listed but without a price, so not tradable; unlisted."""
GROWTH, CASH_GROWTH, TURNOVER, COST, BORROWING, EXPOSURE, TOTALS = range(7)
"""The rows of the `totals` that `hold` writes, and their number."""


def _compiled[F: Callable[..., Any]](function: F) -> F:
    return numba.njit(error_model="numpy", nogil=True)(function)  # type: ignore[no-any-return]


@_compiled
def _project_onto_capped_simplex(
    sizes: Array, listed: Array, free: Array, total: float, cap: float
) -> None:
    """Scales `sizes` to sum to `total`, then projects them into [0, cap] at that sum, in place.

    `free` is scratch space, which marks the listed assets that are not yet fixed at a bound.
    """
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
    scores: Array,
    exposures: Array,
    dates: Array,
    listed: Array,
    growth: Array,
    short: bool,
    cap: float,
    min_exposure: float,
    max_exposure: float,
    volatility: float,
    window: int,
) -> None:
    """Turns `scores` [env, asset] into portfolio weights that meet the constraints, in place.

    The weights are proportional to the scores as far as `cap` allows. Their gross exposure is
    `exposures` [env], or, if `volatility` (per period) is positive, whatever would have given that
    volatility over the last `window` periods.
    """
    assets = scores.shape[1]
    signs, free = np.empty(assets), np.empty(assets, np.bool_)
    for env_index in range(len(scores)):
        sizes, date, exposure, total_score = (
            scores[env_index],
            dates[env_index],
            exposures[env_index],
            0.0,
        )
        for i in range(assets):
            signs[i] = -1.0 if short and sizes[i] < 0 else 1.0
            sizes[i] = signs[i] * sizes[i] if listed[date, i] else 0.0
            total_score += sizes[i]
        if total_score <= 0:
            exposure = min_exposure
            for i in range(assets):
                sizes[i] = listed[date, i]
        elif volatility > 0:
            _project_onto_capped_simplex(sizes, listed[date], free, 1.0, cap)
            squares, first, gross = 0.0, max(date - window, 0), 0.0
            for size in sizes:
                gross += size  # which the cap may hold below 1
            for row in range(first, date):
                period_return = 0.0
                for i in range(assets):
                    period_return += signs[i] * sizes[i] * (growth[row, i] - 1)
                squares += (period_return / gross) ** 2
            exposure = volatility / math.sqrt(squares / (date - first)) if squares else min_exposure
        _project_onto_capped_simplex(
            sizes, listed[date], free, min(max(exposure, min_exposure), max_exposure), cap
        )
        for i in range(assets):
            sizes[i] *= signs[i]


@_compiled
def _trade(
    held: Array, order: Array, status: Array, rebalancing: bool, fee: float, trades: Array
) -> float:
    """Sells delisted assets and, if `rebalancing`, trades the open ones to the order's weights.

    Updates `held` and `trades` in place, and returns the turnover. The fee is paid out of the
    invested amount, so that cash is never overdrawn.
    """
    ordered = frozen = tradable = 0.0
    for i in range(len(held)):
        ordered += abs(order[i])
        if status[i] == OPEN and rebalancing:
            tradable += abs(order[i])
        elif status[i] != ABSENT:
            frozen += abs(held[i])
    scale = min(max(ordered - frozen, 0.0) / tradable, 1.0) if tradable else 0.0
    budget, kept = max(1 - frozen / max(ordered, 1.0), 1e-12), 1.0
    # kept = 1 - fee * sum |kept * wanted - held| / purse. The sum is linear between changes of
    # sign, so Newton's method is exact once the signs settle.
    for _ in range(len(held) + 1):
        have = want = 0.0
        for i in range(len(held)):
            if status[i] == ABSENT or (status[i] == OPEN and rebalancing):
                wanted = scale * order[i] * (status[i] == OPEN)
                sign = 1.0 if kept * wanted > held[i] else -1.0
                have, want = have + sign * held[i], want + sign * wanted
        previous, kept = kept, max((budget + fee * have) / (budget + fee * want), 0.0)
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
    """Advances each portfolio by `periods` periods, in place, and writes its `totals`.

    At each close it trades if an order is due, and then lets the weights drift with the prices.
    `waiting` marks the assets that had no price when the order came due: it is repeated when one of
    them has a price again. The gross exposure is taken after the trade on the due date, or at the
    last close if the prices end before that.
    """
    for env_index in range(len(held)):
        weights, wealth, cash_wealth, turnover, borrowing = held[env_index], 1.0, 1.0, 0.0, 0.0
        end, exposure = min(dates[env_index] + periods, len(growth)), 0.0
        for date in range(dates[env_index], end):
            due, traded = date == due_dates[env_index], 0.0
            if due or changing[date]:
                order, rebalancing = (
                    orders[env_index, -2 if date >= due_dates[env_index] else -1],
                    due,
                )
                for i in range(len(weights)):
                    rebalancing |= waiting[env_index, i] and status[date, i] == OPEN
                    wanted = (order[i] != 0 or weights[i] != 0) if due else waiting[env_index, i]
                    waiting[env_index, i] = wanted and status[date, i] == CLOSED
                traded = _trade(weights, order, status[date], rebalancing, fee, trades[env_index])
            kept = 1 - fee * traded
            if date == min(due_dates[env_index], end - 1) and kept > 0:
                for weight in weights:
                    exposure += abs(weight) / kept
            cash, assets, owed = kept, 0.0, 0.0
            for i in range(len(weights)):
                cash -= weights[i]
                owed += borrowing_fees[date] * max(-weights[i], 0.0)
                weights[i] *= growth[date, i]
                assets += weights[i]
            grown = max(cash * cash_growth[date] + assets - owed, 0.0)
            for i in range(len(weights)):
                weights[i] = weights[i] / grown if grown else 0.0
            wealth, cash_wealth = wealth * grown, cash_wealth * cash_growth[date]
            turnover, borrowing = turnover + traded, borrowing + owed
        totals[GROWTH, env_index], totals[CASH_GROWTH, env_index] = wealth, cash_wealth
        totals[TURNOVER, env_index], totals[COST, env_index] = turnover, fee * turnover
        totals[BORROWING, env_index], totals[EXPOSURE, env_index] = borrowing, exposure
