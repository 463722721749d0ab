"""A table of prices as a market: what can be traded on each date, and what it then earns."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rra_envs.base.simulation import Array
from rra_envs.markets import ledger
from rra_envs.markets.terms import TradingTerms

_USUAL_PERIODS = np.array([1, 4, 12, 52, 252, 365])
_GRACE_DAYS, _LONGEST_GAP_DAYS = 14, 100


def periods_per_year(dates: Any) -> float:
    """Returns the number of dates per year, rounded to a conventional one if that is within 2%."""
    rate = 365.25 * (len(dates) - 1) / ((dates[-1] - dates[0]) / np.timedelta64(1, "D"))
    near = _USUAL_PERIODS[np.abs(rate / _USUAL_PERIODS - 1) < 0.02]
    return float(near[0] if len(near) else max(round(rate), 1))


def _last_priced_rows(prices: Array) -> Array:
    """Returns the row of each asset's most recent price [date, asset], or -1 before its first."""
    rows = np.where(np.isnan(prices), -1, np.arange(len(prices))[:, None])
    return np.maximum.accumulate(rows, axis=0)


def listed_in(prices: Array, days: Array) -> Array:
    """Returns whether each asset counts as listed on each date, as booleans [date, asset].

    An asset is delisted once it has had no price for 14 days and for 1.5 times the gap before its
    last price, or at once by a price of 0. `days` holds each date in days from any origin.
    """
    latest = _last_priced_rows(prices)
    ages, rows = days[:, None] - days[latest], latest.clip(0)
    gaps = np.diff(days[rows], axis=0, prepend=days[0]).clip(max=_LONGEST_GAP_DAYS)
    # An asset's first price has no previous gap, so the table's own gap stands in.
    first = np.append(np.zeros_like(latest[:1], bool), latest[:-1] < 0, axis=0)
    gaps = np.where(
        first, np.diff(days, prepend=days[0]).clip(max=_LONGEST_GAP_DAYS)[:, None], gaps
    )
    due = np.maximum(_GRACE_DAYS, 1.5 * np.take_along_axis(gaps, rows, axis=0))
    return np.asarray((np.take_along_axis(prices, rows, axis=0) > 0) & (ages <= due))


def _checked_prices(prices: ArrayLike) -> tuple[Array, Array]:
    try:
        table = np.array(prices, float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"prices must be numbers, with any dates as the index: {error}") from None
    if table.ndim != 2 or not table.shape[1] or len(table) < 2:
        raise ValueError(
            f"prices must have shape [dates, assets], with at least 2 dates, not "
            f"{list(table.shape)}"
        )
    dates = np.asarray(
        getattr(prices, "index", None) if hasattr(prices, "columns") else range(len(table))
    )
    if dates.dtype.kind == "M" and not (dates[1:] > dates[:-1]).all():
        raise ValueError(
            f"dates must ascend, but do not after {dates[np.argmin(dates[1:] > dates[:-1])]}"
        )
    later = np.logical_or.accumulate(table[::-1] > 0, axis=0)[::-1]  # prices may end in 0
    for row, column in np.argwhere((table < 0) | ((table == 0) & later) | (table == np.inf))[:1]:
        asset = getattr(prices, "columns", range(table.shape[1]))[column]
        raise ValueError(
            f"prices must be positive, but asset {asset} is {table[row, column]} at {dates[row]}"
        )
    return table, dates


class Market:
    """Prices [date, asset], with NaN for a missing one, and the terms on which they trade.

    `cash_rates` gives an annual interest rate for each date, in place of `terms.cash_rate`.
    `annual_periods` fixes the number that converts look-back windows from years to periods; by
    default it is inferred from the dates.
    """

    def __init__(
        self,
        prices: ArrayLike,
        terms: TradingTerms,
        cash_rates: ArrayLike | None = None,
        annual_periods: float | None = None,
    ) -> None:
        self.prices, dates = _checked_prices(prices)
        self.terms, (self.dates, self.assets) = terms, self.prices.shape
        if dates.dtype.kind == "M" and not terms.periods_per_year:
            self.periods_per_year = annual_periods or periods_per_year(dates)
            days = (dates - dates[0]) / np.timedelta64(1, "D")
        else:
            self.periods_per_year = terms.periods_per_year or 252.0
            days = np.arange(self.dates) * 365.25 / self.periods_per_year
        self.rebalance = terms.rebalance or self.periods(1 / 52)
        self.filled = np.take_along_axis(
            self.prices, _last_priced_rows(self.prices).clip(0), axis=0
        )
        """The prices [date, asset], forward-filled."""
        self.priced, self.listed = self.prices > 0, listed_in(self.prices, days)
        """Whether each asset has a price, and whether it may be held. Neither looks ahead."""
        held, stopped = self.listed[:-1], ~self.listed[1:] & (self.filled[1:] > 0)
        self.growth = np.divide(self.filled[1:], self.filled[:-1], np.ones(held.shape), where=held)
        """The gross return [date - 1, asset] of a position, from each date to the next."""
        self.growth[held & stopped] = 1 + terms.delisting_return
        self._status = np.select(
            [self.priced, self.listed], [ledger.OPEN, ledger.CLOSED], ledger.ABSENT
        ).astype(np.int8)
        self._changing = np.append(False, (self._status[1:] != self._status[:-1]).any(axis=1))
        rates = np.broadcast_to(terms.cash_rate if cash_rates is None else cash_rates, self.dates)
        years = np.diff(days) / 365.25
        self.cash_growth = (1 + np.asarray(rates[:-1], float)) ** years
        self._borrowing_fees = terms.borrow_bps * 1e-4 * years

    def periods(self, years: float, least: int = 1) -> int:
        """Converts a length of time in years to a number of periods, at least `least`."""
        return max(round(years * self.periods_per_year), least)

    def allocate(self, dates: Array, scores: Array, exposures: Array) -> Array:
        """Returns the allowed weights [env, asset] nearest to the proportions of `scores`."""
        terms, orders = self.terms, np.array(scores, float, order="C")
        ledger.allocate(
            orders,
            np.array(exposures, float),
            dates,
            self.listed,
            self.growth,
            terms.short,
            terms.max_weight or math.inf,
            terms.least_exposure,
            terms.max_leverage,
            (terms.volatility_target or 0) / math.sqrt(self.periods_per_year),
            self.periods(1 / 4, least=12),
        )
        return orders

    def hold(
        self, portfolios: dict[str, Array], periods: int, due_after: int | Array
    ) -> tuple[Array, Array]:
        """Advances each portfolio by `periods` from its "date", which the caller must update.

        "orders" is [env, order, asset], newest first. The oldest is in force until the one before
        it comes due, after `due_after` periods. Returns the ledger's totals [total, env] and the
        trades [env, asset].
        """
        totals, trades = (
            np.empty((ledger.TOTALS, len(portfolios["held"]))),
            np.zeros(portfolios["held"].shape),
        )
        ledger.hold(
            portfolios["date"],
            periods,
            portfolios["date"] + due_after,
            portfolios["orders"],
            portfolios["held"],
            portfolios["waiting"],
            totals,
            trades,
            self.growth,
            self.cash_growth,
            self._status,
            self._changing,
            self.terms.cost_bps * 1e-4,
            self._borrowing_fees,
        )
        return totals, trades

    def cash_portfolios(self, dates: Array, orders: int = 2) -> dict[str, Array]:
        """Returns the state of an all-cash portfolio on each date, with room for `orders`."""
        return {
            "date": dates,
            "held": np.zeros((len(dates), self.assets)),
            "orders": np.zeros((len(dates), orders, self.assets)),
            "waiting": np.zeros((len(dates), self.assets), bool),
        }
