"""The inputs of a backtest, checked and aligned to the dates of the prices."""

import hashlib
import math
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rra.finance.checks import Allowance, large_moves, require_current, require_sound
from rra.finance.prices import read_features, read_prices, read_returns
from rra.finance.prices.calendars import by_day, is_intraday, with_spellings_merged
from rra.finance.prices.returns import as_fractions, compounded
from rra_envs.markets.market import Market, periods_per_year
from rra_envs.markets.terms import TradingTerms
from rra_envs.markets.tilts import Tilts

MOST_ASSETS, MOST_PRICES = 2_000, 20_000_000
_FILES = str, os.PathLike, list

Table = Any
"""A DataFrame or a Series with dates as its index, or the files to read one from."""


def dated(table: Table, what: str) -> pd.DataFrame:
    """Returns the table as floats by ascending date, without empty rows. Errors call it `what`."""
    if isinstance(table, _FILES):
        table = read_features(table)
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise TypeError(f"{what} must be a DataFrame or a file, not a {type(table).__name__}")
    frame = pd.DataFrame(table)
    if frame.shape[1] > MOST_ASSETS or frame.size > MOST_PRICES:
        raise ValueError(
            f"{what} may have {MOST_ASSETS:,} columns and {MOST_PRICES:,} cells, not "
            f"{frame.shape[1]:,} and {frame.size:,}"
        )
    if isinstance(frame.columns, pd.MultiIndex):
        raise ValueError(f'{what} must have one level of columns: pick a field, as table["Close"]')
    if isinstance(frame.index, pd.PeriodIndex):
        frame.index = frame.index.end_time.normalize()
    if frame.index.inferred_type not in ("datetime64", "datetime", "date") or frame.index.hasnans:
        raise ValueError(f"{what} must have a date for each row, as the index: see read_prices")
    mixed = frame.index.dtype == object and any(getattr(x, "tzinfo", None) for x in frame.index)
    frame.index = pd.DatetimeIndex(pd.to_datetime(frame.index, utc=mixed), name="Date").as_unit("s")
    try:
        frame = frame.astype(float).dropna(how="all").sort_index(kind="stable")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers: {error}") from None
    # Intraday times are kept in UTC, since daylight saving repeats a local hour each year.
    if pd.DatetimeIndex(frame.index).tz:
        frame = frame.tz_convert(None) if is_intraday(frame) else frame.tz_localize(None)
    names = frame.columns.map(str)
    for name in (*frame.index[frame.index.duplicated()], *names[names.duplicated()]):
        raise ValueError(f"{what} have {name} twice")
    for name in frame.columns[frame.isna().all() | frame.abs().eq(math.inf).any()]:
        raise ValueError(f"{what} of {name} are all missing, or infinite")
    if frame.empty:
        raise ValueError(f"{what} are empty")
    return frame


def prices_of(prices: Table, returns: Table, unit: str | None, allow: Collection[str]) -> Any:
    """Returns checked prices from prices or returns, one row per day unless they are intraday."""
    if (prices is None) == (returns is None):
        raise TypeError("give either prices or returns")
    if returns is None and unit:
        raise TypeError("unit is for returns, and these are prices")
    index: Any = getattr(returns if prices is None else prices, "index", None)
    # With one time zone for several exchanges, there are more rows than days.
    has_zone = str(getattr(index, "tz", None)) not in ("None", "UTC")
    is_local = has_zone and index.normalize().is_unique
    if isinstance(prices, _FILES):
        prices = read_prices(prices, allow=allow)
    elif isinstance(returns, _FILES):
        prices = compounded(read_returns(returns, unit=unit))
    elif returns is not None:
        prices = compounded(as_fractions(dated(returns, "returns"), unit))
    table = with_spellings_merged(dated(prices, "prices"))
    table = table if is_intraday(table) else by_day(table, is_local)
    require_sound(table, allow)
    return table


def _as_of(series: pd.DataFrame, dates: pd.Index) -> pd.DataFrame:
    """Returns, for each date, the series' latest value on or before it."""
    return series.ffill().reindex(dates, method="ffill")


def _gaps(dates: pd.Index) -> Any:
    """Returns the days between consecutive dates."""
    return np.diff(dates.to_numpy()) / np.timedelta64(1, "D")


def _aligned(table: Table, dates: pd.Index, what: str, allow: Collection[str]) -> Any:
    """Returns the table's latest known value on each date, or None if there is no table."""
    if table is None:
        return None
    series, times = dated(table, what), pd.DatetimeIndex(dates)
    if (times != times.normalize()).any():  # a day's value is not known until that day is over
        own = pd.DatetimeIndex(series.index)
        series.index = own + pd.Timedelta(days=int((own == own.normalize()).all())).as_unit("s")
    if "stale" not in allow:
        require_current(series, dates, what)
    return _as_of(series, dates)


def _annual_rates(table: Table, dates: pd.Index, allow: Collection[str]) -> pd.DataFrame | None:
    rates: pd.DataFrame | None = _aligned(table, dates, "cash rates", allow)
    if rates is None:
        return None
    if rates.shape[1] != 1:
        raise ValueError(f"cash rates must be one series, not {rates.shape[1]}")
    for date, rate in rates.iloc[:, 0][~rates.iloc[:, 0].between(-0.5, 0.99)].items():
        raise ValueError(
            f"the cash rate is {rate} on {date:%Y-%m-%d}: each date needs an annual rate, as a "
            "fraction such as 0.05"
        )
    return rates


@dataclass(frozen=True)
class Inputs:
    """The data and the trading terms of a backtest. All the tables have the same dates."""

    prices: pd.DataFrame
    features: pd.DataFrame | None
    cash_rates: pd.DataFrame | None
    terms: TradingTerms
    periods_per_year: float
    """Converts look-back windows from years to periods. It is fixed once, for all the folds."""

    @classmethod
    def of(
        cls,
        prices: pd.DataFrame,
        features: Table,
        cash_rates: Table,
        terms: TradingTerms,
        test_start: pd.Timestamp,
        allow: Collection[str] = (),
    ) -> Self:
        """Aligns the tables. The dates before `test_start` set the frequency and `rebalance`."""
        dates = prices.index
        early = Market(prices.iloc[: max(int(dates.searchsorted(test_start)), 2)], terms)
        series = (
            _aligned(features, dates, "features", allow),
            _annual_rates(cash_rates, dates, allow),
        )
        return cls(
            prices, *series, replace(terms, rebalance=early.rebalance), early.periods_per_year
        )

    @property
    def delistings(self) -> pd.DataFrame:
        """A table with a row for each delisting. `Performance.delistings` lists its columns."""
        market, dates = self.market(), self.prices.index
        rows, columns = np.nonzero(market.listed[:-1] & ~market.listed[1:])
        latest = np.where(self.prices.to_numpy() > 0, np.arange(len(dates))[:, None], 0)
        last = np.maximum.accumulate(latest, axis=0)[rows, columns]
        found: dict[str, Any] = {"asset": self.prices.columns[columns], "last priced": dates[last]}
        found |= {"last price": market.prices[last, columns], "closed": dates[rows + 1]}
        found["return"] = market.growth[rows, columns] - 1
        later = self.prices.bfill().to_numpy()[rows + 1, columns]
        return pd.DataFrame(found | {"next price": later})

    def periods_per_year_from(self, date: pd.Timestamp) -> float:
        """Returns the periods per year from that date on, measured over a year at least.

        The calendar can change within the data, as when an asset that trades at weekends is listed.
        """
        dates = self.prices.index
        recent = dates[dates >= min(date, dates[-1] - pd.DateOffset(years=1))]
        return self.terms.periods_per_year or periods_per_year(recent.to_numpy())

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: x for name, x in vars(self).items() if isinstance(x, pd.DataFrame)}

    @property
    def hash(self) -> str:
        """The SHA-256 digest of the tables' dates, names and numbers."""
        digest = hashlib.sha256(self.prices.index.to_numpy().astype("<i8").tobytes())
        for name, table in self.tables.items():
            digest.update(repr([name, *map(str, table.columns)]).encode())
            digest.update(table.fillna(math.inf).to_numpy("<f8").tobytes())
        return digest.hexdigest()

    def until(self, row: int) -> Self:
        """Returns the inputs cut off after that row, so that nothing later can be seen."""
        tables: dict[str, Any] = {name: x.iloc[: row + 1] for name, x in self.tables.items()}
        return replace(self, **tables)

    def market(self) -> Market:
        rates = None if self.cash_rates is None else self.cash_rates.to_numpy()[:, 0]
        return Market(self.prices, self.terms, rates, self.periods_per_year)

    def environment(self, first: int = 0) -> Tilts:
        """Returns the training environment, whose episodes start from row `first` on."""
        features = None if self.features is None else self.features.to_numpy()
        return Tilts(self.market(), features, first)

    def continued(
        self, prices: pd.DataFrame, features: Table, allowed: Allowance, allow: Collection[str]
    ) -> Self:
        """Returns the inputs extended by later prices and features.

        The prices are joined by their returns, since providers revise adjusted closes.
        """
        old, new = self.prices.rename(columns=str), prices.rename(columns=str)
        last = old.index[-1]
        for name in new.columns.difference(old.columns):
            raise ValueError(f"the run has no asset {name}")
        if new.index[-1] < last:
            raise ValueError(f"the prices end before the run's own, on {new.index[-1]:%Y-%m-%d}")
        scales = (old.where(old > 0) / new).ffill().iloc[-1].reindex(old.columns)
        later = new[new.index > last].reindex(columns=old.columns)
        for name in old.columns[scales.isna() & (later.notna().any() | self.market().listed[-1])]:
            raise ValueError(
                f"the prices of {name} must go back to a date that the run has, such as "
                f"{old[name].last_valid_index():%Y-%m-%d}"
            )
        joined = pd.concat([old, later := later * scales])
        usual, gaps = _gaps(old.index), _gaps(joined.index[len(old) - 1 :])
        if gaps.sum() > 1.5 * usual.mean() * len(gaps) + usual.max():
            raise ValueError(
                f"the prices have too few dates after {last:%Y-%m-%d}: {len(gaps)} in "
                f"{gaps.sum():.0f} days, where the run has one every {usual.mean():.1f}"
            )
        large_moves(pd.concat([old.ffill().tail(1), later]), allowed)
        known = None if self.features is None else self.features.rename(columns=str)
        fresh = None if features is None else dated(features, "features").rename(columns=str)
        needed, given = ([] if x is None else sorted(x.columns) for x in (known, fresh))
        if needed != given and (given or len(later)):
            raise ValueError(f"the run was given the features {needed}, and now {given}")
        if (
            known is not None
            and (aligned := _aligned(fresh, joined.index, "features", allow)) is not None
        ):
            known = pd.concat([known, aligned[aligned.index > last]]).ffill()
        rates = None if self.cash_rates is None else self.cash_rates.reindex(joined.index).ffill()
        joined.columns = self.prices.columns
        return replace(self, prices=joined, features=known, cash_rates=rates)
