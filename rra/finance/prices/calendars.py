"""Brings a table onto one row a day, and one column an asset."""

import numpy as np
import pandas as pd

_FRIDAY, _SUNDAY, _EARLIEST_EVE = 4, 6, 10


def is_intraday(table: pd.DataFrame) -> bool:
    """Whether every column has several values on most of its days."""
    days = pd.DatetimeIndex(table.index).normalize()
    if not days.has_duplicates:
        return False
    counts = table.notna().groupby(days).sum()
    return bool(((counts > 1).sum() > (counts > 0).sum() / 2).all())


def _trading_days(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """A series that is stamped on Sundays and never on Fridays is stamped on the eve of each day.

    So are Tokyo's midnights in UTC, and the sessions of currencies and futures at their opens.
    """
    late = times.hour >= _EARLIEST_EVE
    sundays, fridays = ((times.day_of_week[late] == day).sum() for day in (_SUNDAY, _FRIDAY))
    shifted = late & (sundays > 10 * fridays) & (times.day_of_week != _FRIDAY)
    return times.normalize() + pd.to_timedelta(np.asarray(shifted, int), "D").as_unit("s")


def by_day(table: pd.DataFrame) -> pd.DataFrame:
    """Each column's last value on each of its trading days. The times must ascend."""
    times = pd.DatetimeIndex(table.index)
    if (times == times.normalize()).all():
        return table
    columns = (table.iloc[:, x].dropna() for x in range(table.shape[1]))
    daily = [x.groupby(_trading_days(pd.DatetimeIndex(x.index))).last() for x in columns]
    return pd.concat(daily, axis=1, sort=True).set_axis(table.columns, axis=1).rename_axis("Date")


def with_spellings_merged(table: pd.DataFrame) -> pd.DataFrame:
    """Names that differ only in case are one asset, unless they differ in price on some date."""
    firsts: dict[str, object] = {}
    for name in list(table.columns):
        first = firsts.setdefault(str(name).strip().casefold(), name)
        if first is not name and not (table[first] - table[name]).abs().max() > 0:
            table = table.drop(columns=name).fillna({first: table[name]})
    return table
