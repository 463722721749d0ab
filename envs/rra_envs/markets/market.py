"""A table of prices, as what can be traded on each date and what it then earns."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rra_envs.base.simulation import Array
from rra_envs.markets import ledger
from rra_envs.markets.terms import TradingTerms

_USUAL_PERIODS = np.array([1, 4, 12, 52, 252, 365])
_FORTNIGHT, _LONGEST_RHYTHM = 14, 100  # days


def periods_per_year(dates: Any) -> float:
    """The rate of these dates: the conventional one, if that is within 2%."""
    rate = 365.25 * (len(dates) - 1) / ((dates[-1] - dates[0]) / np.timedelta64(1, "D"))
    near = _USUAL_PERIODS[np.abs(rate / _USUAL_PERIODS - 1) < 0.02]
    return float(near[0] if len(near) else max(round(rate), 1))


def _latest(prices: Array) -> Array:
    """[date, asset]: the row of the last price so far, or -1."""
    rows = np.where(np.isnan(prices), -1, np.arange(len(prices))[:, None])
    return np.maximum.accumulate(rows, axis=0)


def listed_in(prices: Array, days: Array) -> Array:
    """Whether an asset's next price is not yet overdue: by a fortnight, and by its own rhythm.

    `days` counts from any origin. A price of 0 ends the listing at once.
    """
    latest = _latest(prices)
    ages, rows = days[:, None] - days[latest], latest.clip(0)
    gaps = np.diff(days[rows], axis=0, prepend=days[0]).clip(max=_LONGEST_RHYTHM)
    # A first price has no rhythm yet but the table's.
    first = np.append(np.zeros_like(latest[:1], bool), latest[:-1] < 0, axis=0)
    gaps = np.where(first, np.diff(days, prepend=days[0]).clip(max=_LONGEST_RHYTHM)[:, None], gaps)
    due = np.maximum(_FORTNIGHT, 1.5 * np.take_along_axis(gaps, rows, axis=0))
    return np.asarray((np.take_along_axis(prices, rows, axis=0) > 0) & (ages <= due))


def _checked(prices: ArrayLike) -> tuple[Array, Array]:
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
    """`prices` is [date, asset], with NaN where an asset has none.

    `cash_rates` has a yearly rate for each date, in place of the terms' one. `year` sets the
    periods that the look-backs count on, where they are not to follow these dates.
    """

    def __init__(
        self,
        prices: ArrayLike,
        terms: TradingTerms,
        cash_rates: ArrayLike | None = None,
        year: float | None = None,
    ) -> None:
        self.prices, dates = _checked(prices)
        self.terms, (self.dates, self.assets) = terms, self.prices.shape
        if dates.dtype.kind == "M" and not terms.periods_per_year:
            self.year = year or periods_per_year(dates)
            days = (dates - dates[0]) / np.timedelta64(1, "D")
        else:
            self.year = terms.periods_per_year or 252.0
            days = np.arange(self.dates) * 365.25 / self.year
        self.rebalance = terms.rebalance or self.periods(1 / 52)
        self.filled = np.take_along_axis(self.prices, _latest(self.prices).clip(0), axis=0)
        """Each asset's last price so far."""
        self.priced, self.listed = self.prices > 0, listed_in(self.prices, days)
        """Whether it may be held. Nothing here looks past its own date."""
        held, stopped = self.listed[:-1], ~self.listed[1:] & (self.filled[1:] > 0)
        self.growth = np.divide(self.filled[1:], self.filled[:-1], np.ones(held.shape), where=held)
        """From each date to the next, of a position."""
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
        return max(round(years * self.year), least)

    def allocate(self, dates: Array, wishes: Array, exposures: Array) -> Array:
        """The weights nearest to the proportions of `wishes` [lane, asset] that the terms allow."""
        terms, orders = self.terms, np.array(wishes, float, order="C")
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
            (terms.volatility_target or 0) / math.sqrt(self.year),
            self.periods(1 / 4, least=12),
        )
        return orders

    def hold(
        self, books: dict[str, Array], periods: int, due_after: int | Array
    ) -> tuple[Array, Array]:
        """Takes each lane's book so many periods on from its "date", which it leaves as it is.

        "orders" is [lane, order, asset], newest first. The last stands, until the one before it
        comes due. Gives the ledger's totals [total, lane], and the trades [lane, asset].
        """
        totals, trades = np.empty((ledger.TOTALS, len(books["held"]))), np.zeros_like(books["held"])
        ledger.hold(
            books["date"],
            periods,
            books["date"] + due_after,
            books["orders"],
            books["held"],
            books["waiting"],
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

    def open_books(self, dates: Array, orders: int = 2) -> dict[str, Array]:
        """All in cash."""
        return {
            "date": dates,
            "held": np.zeros((len(dates), self.assets)),
            "orders": np.zeros((len(dates), orders, self.assets)),
            "waiting": np.zeros((len(dates), self.assets), bool),
        }
