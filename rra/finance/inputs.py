"""What a backtest is given, checked and brought onto one calendar."""

import hashlib
import math
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rra.finance.prices import read_features, read_prices
from rra_envs.market import Market, periods_per_year
from rra_envs.terms import Terms
from rra_envs.tilts import Tilts

MOST_ASSETS, MOST_PRICES = 2_000, 20_000_000
_LARGE_MOVE, _PAST_A_WEEKS, _PAST_ANY = np.log([1.4, 2.7, 8])
_NEAR_A_HALF = 0.035

Table = Any
"""A DataFrame or a Series with dates as its index, or the files to read one from."""
Allowance = bool | Collection[str]


def dated(table: Table, what: str) -> pd.DataFrame:
    """Floats by ascending date, without the dates that have none."""
    if isinstance(table, str | os.PathLike | list):
        table = read_prices(table) if what == "prices" else read_features(table)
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
    frame.index = pd.DatetimeIndex(frame.index, name="Date").tz_localize(None).as_unit("s")
    try:
        frame = frame.astype(float).dropna(how="all").sort_index()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers: {error}") from None
    names = frame.columns.map(str)
    for name in (*frame.index[frame.index.duplicated()], *names[names.duplicated()]):
        raise ValueError(f"{what} have {name} twice")
    for name in frame.columns[frame.isna().all() | frame.abs().eq(math.inf).any()]:
        raise ValueError(f"{what} of {name} are all missing, or infinite")
    if frame.empty:
        raise ValueError(f"{what} are empty")
    return frame


def large_moves(prices: pd.DataFrame, allowed: Allowance) -> list[str]:
    """Refuses a move that looks like a split or a change of unit, and notes other large ones."""
    table, before = prices.to_numpy(), prices.ffill().shift().to_numpy()
    sizes = np.abs(np.log(table / before))
    days = prices.index.to_numpy().astype("M8[D]").astype(float)[:, None]
    days_before = pd.DataFrame(np.where(np.isnan(table), np.nan, days)).ffill().shift().to_numpy()
    sudden = (sizes > _PAST_A_WEEKS) | (np.abs(sizes - math.log(2)) < _NEAR_A_HALF)
    suspect = (sizes > _PAST_ANY) | (sudden & (days - days_before <= 7))
    if isinstance(allowed, bool):
        allowed = list(prices.columns) * allowed
    names = [allowed] if isinstance(allowed, str) else list(map(str, allowed))
    suspect &= ~prices.columns.map(str).isin(names)

    def listed(moves: Any) -> str:
        places = np.argwhere(moves)
        named = "; ".join(
            f"{prices.columns[y]} from {before[x, y]:g} to {table[x, y]:g} on "
            f"{prices.index[x]:%Y-%m-%d}"
            for x, y in places[:5]
        )
        return named + f"; and {len(places) - 5:,} more" * (len(places) > 5)

    if suspect.any():
        raise ValueError(
            f"these moves look like an unadjusted split or a change of unit: {listed(suspect)}. "
            "Mend the prices or, if the moves are real, name the assets in allow_jumps"
        )
    large = sizes > _LARGE_MOVE
    return [f"Large moves, taken as real: {listed(large)}."] if large.any() else []


def _as_of(series: pd.DataFrame, dates: pd.Index) -> pd.DataFrame:
    """On each date, the latest value by then."""
    return series.ffill().reindex(dates, method="ffill")


def _gaps(dates: pd.Index) -> Any:
    """In days."""
    return np.diff(dates.to_numpy()) / np.timedelta64(1, "D")


def _features(table: Table | None, dates: pd.Index) -> pd.DataFrame | None:
    if table is None:
        return None
    series = dated(table, "features")
    for name, values in series.items():
        known = values.dropna().index
        grace = pd.Timedelta(days=max(2.5 * _gaps(known[-4:]).max(initial=0), 31))
        if known[0] > dates[-1] or known[-1] < dates[-1] - grace:
            raise ValueError(
                f"features of {name} run from {known[0]:%Y-%m-%d} to {known[-1]:%Y-%m-%d}, and "
                f"the prices to {dates[-1]:%Y-%m-%d}"
            )
    return _as_of(series, dates)


def _yearly_rates(table: Table | None, dates: pd.Index) -> pd.DataFrame | None:
    if table is None:
        return None
    rates = _as_of(dated(table, "cash rates"), dates)
    if rates.shape[1] != 1:
        raise ValueError(f"cash rates must be one series, not {rates.shape[1]}")
    for date, rate in rates.iloc[:, 0][~rates.iloc[:, 0].between(-0.5, 0.99)].items():
        raise ValueError(
            f"the cash rate is {rate} on {date:%Y-%m-%d}: each date needs a yearly rate, as a "
            "fraction such as 0.05"
        )
    return rates


@dataclass(frozen=True)
class Inputs:
    """The tables share their dates."""

    prices: pd.DataFrame
    features: pd.DataFrame | None
    cash_rates: pd.DataFrame | None
    terms: Terms
    year: float
    """The periods that the look-backs count on: settled once, so that all windows agree."""

    @classmethod
    def of(cls, prices: pd.DataFrame, features: Table, cash_rates: Table, terms: Terms) -> Self:
        dates = prices.index
        early = Market(prices.iloc[: len(dates) // 2 + 2], terms)
        series = _features(features, dates), _yearly_rates(cash_rates, dates)
        return cls(prices, *series, replace(terms, rebalance=early.rebalance), early.year)

    def year_from(self, date: pd.Timestamp) -> float:
        """The periods a year from that date on. A calendar may change, as when a coin lists."""
        dates = self.prices.index
        recent = dates[dates >= min(date, dates[-1] - pd.DateOffset(years=1))]
        return self.terms.periods_per_year or periods_per_year(recent.to_numpy())

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: x for name, x in vars(self).items() if isinstance(x, pd.DataFrame)}

    @property
    def hash(self) -> str:
        """SHA-256 of the dates, names and numbers."""
        digest = hashlib.sha256(self.prices.index.to_numpy().astype("<i8").tobytes())
        for name, table in self.tables.items():
            digest.update(repr([name, *map(str, table.columns)]).encode())
            digest.update(table.fillna(math.inf).to_numpy("<f8").tobytes())
        return digest.hexdigest()

    def until(self, row: int) -> Self:
        """With that row as the last."""
        tables: dict[str, Any] = {name: x.iloc[: row + 1] for name, x in self.tables.items()}
        return replace(self, **tables)

    def market(self) -> Market:
        rates = None if self.cash_rates is None else self.cash_rates.to_numpy()[:, 0]
        return Market(self.prices, self.terms, rates, self.year)

    def environment(self, first: int = 0) -> Tilts:
        features = None if self.features is None else self.features.to_numpy()
        return Tilts(self.market(), features, first)

    def continued(self, prices: Table, features: Table | None, allowed: Allowance) -> Self:
        """With later prices, joined by their returns, since adjusted closes are revised."""
        old, new = self.prices.rename(columns=str), dated(prices, "prices").rename(columns=str)
        last = old.index[-1]
        for name in new.columns.difference(old.columns):
            raise ValueError(f"the run has no asset {name}")
        if new.index[-1] < last:
            raise ValueError(f"the prices end before the run's own, on {new.index[-1]:%Y-%m-%d}")
        scales = (old / new).ffill().iloc[-1].reindex(old.columns)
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
        Market(joined, self.terms)  # which checks them
        large_moves(pd.concat([old.ffill().tail(1), later]), allowed)
        known = None if self.features is None else self.features.rename(columns=str)
        fresh = None if features is None else dated(features, "features").rename(columns=str)
        needed, given = ([] if x is None else sorted(x.columns) for x in (known, fresh))
        if needed != given and (given or len(later)):
            raise ValueError(f"the run was given the features {needed}, and now {given}")
        if known is not None and (aligned := _features(fresh, joined.index)) is not None:
            known = pd.concat([known, aligned[aligned.index > last]]).ffill()
        rates = None if self.cash_rates is None else self.cash_rates.reindex(joined.index).ffill()
        joined.columns = self.prices.columns
        return replace(self, prices=joined, features=known, cash_rates=rates)
