"""A table of prices, as what can be traded on each date and what it then earns."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rra_envs import ledger
from rra_envs.base import Array
from rra_envs.terms import Terms

_USUAL_PERIODS = np.array([1, 4, 12, 52, 252, 365])
_FORTNIGHT, _LONGEST_RHYTHM = 14, 100  # days


def periods_per_year(dates: Any) -> float:
    """The rate of these dates: the conventional one, if that is within 2%."""
    rate = 365.25 * (len(dates) - 1) / ((dates[-1] - dates[0]) / np.timedelta64(1, "D"))
    near = _USUAL_PERIODS[np.abs(rate / _USUAL_PERIODS - 1) < 0.02]
    return float(near[0] if len(near) else max(round(rate), 1))


def _listed(days: Array, latest: Array) -> Array:
    """Whether an asset's next price is not yet overdue: by a fortnight, and by its own rhythm."""
    ages = days[:, None] - days[latest]
    gaps = np.diff(days[latest.clip(0)], axis=0, prepend=days[0]).clip(max=_LONGEST_RHYTHM)
    gaps[1:][latest[:-1] < 0] = 0
    rhythms = np.take_along_axis(gaps, latest.clip(0), axis=0)
    return np.asarray((latest >= 0) & (ages <= np.maximum(_FORTNIGHT, 1.5 * rhythms)))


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
    for row, column in np.argwhere((table <= 0) | (table == np.inf))[:1]:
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
        terms: Terms,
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
        self.priced, rows = ~np.isnan(self.prices), np.arange(self.dates)[:, None]
        latest = np.maximum.accumulate(np.where(self.priced, rows, -1), axis=0)
        self.filled = np.take_along_axis(self.prices, latest.clip(0), axis=0)
        """Each asset's last price so far."""
        self.growth = np.nan_to_num(self.filled[1:] / self.filled[:-1], nan=1.0)
        """From each date to the next."""
        self.listed = _listed(days, latest)
        """Whether it may be ordered."""
        # Only the ledger may know that an asset is gone for good. A decision sees `listed`.
        absent = (latest < 0) | ((rows > latest[-1]) & ~self.listed[-1])
        self._status = np.select(
            [self.priced, absent], [ledger.OPEN, ledger.ABSENT], ledger.CLOSED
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
