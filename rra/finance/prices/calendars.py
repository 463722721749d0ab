"""Reduces a table to one row per trading day, and one column per asset."""

import numpy as np
import pandas as pd

_MONDAY, _FRIDAY, _SATURDAY, _SUNDAY = 0, 4, 5, 6
_EARLIEST_EVE, _LOCAL_EVENING = 10, 17  # hours
_FIRST_DAYS, _MOST_ZONES = 20, 4


def _most_days_have_several(times: pd.Index, more_than: int = 1) -> bool:
    """Returns whether most days have over `more_than` rows.

    Only the first days count, so that later data cannot change the answer.
    """
    counts = np.unique(pd.DatetimeIndex(times).normalize(), return_counts=True)[1][:_FIRST_DAYS]
    return bool((counts > more_than).sum() > len(counts) / 2)


def _changes(column: "pd.Series[float]") -> "pd.Series[float]":
    """Returns the column without the repeats that forward-filling leaves."""
    return column[column.diff() != 0]


def is_intraday(table: pd.DataFrame) -> bool:
    """Returns whether every column has several prices of its own on most days."""
    if not pd.DatetimeIndex(table.index).normalize().has_duplicates:
        return False
    columns = (table.iloc[:, x].dropna() for x in range(table.shape[1]))
    return all(
        _most_days_have_several(x.index, _MOST_ZONES) or _most_days_have_several(_changes(x).index)
        for x in columns
    )


def _daily(column: "pd.Series[float]", earliest_eve: int) -> "pd.Series[float]":
    """Returns the column's last value on each trading day, correcting stamps that are a day off.

    A daily series with Sundays and no Fridays is stamped on the evening before each day, as are
    Tokyo's midnights in UTC and the opens of currency and futures sessions. A series with Saturday
    mornings and no Mondays is a day late, as New York's closes are in Tokyo.
    """
    if _most_days_have_several(column.index) and not _most_days_have_several(
        _changes(column).index
    ):
        column = _changes(column)
    times = pd.DatetimeIndex(column.index)
    late = (times.hour >= earliest_eve) & (times.day_of_week != _FRIDAY)
    counts = np.bincount(times.day_of_week[times.hour >= earliest_eve], minlength=7)
    shifted = late & (counts[_SUNDAY] > 10 * counts[_FRIDAY]) & counts[:_FRIDAY].any()
    early = (times.hour < _EARLIEST_EVE) & (times != times.normalize())
    counts = np.bincount(times.day_of_week[early], minlength=7)
    is_late = counts[_SATURDAY] > 10 * (counts[_MONDAY] + counts[_SUNDAY]) and counts[_FRIDAY] > 0
    shifts = np.asarray(shifted, int) - early * is_late
    days = times.normalize() + pd.to_timedelta(shifts, "D").as_unit("s")
    return column.groupby(days).last()


def by_day(table: pd.DataFrame, is_local: bool) -> pd.DataFrame:
    """Returns each column's last value on each of its trading days. The times must ascend.

    `is_local` means that the times are the exchange's own, so a Sunday afternoon is a trading day.
    """
    times = pd.DatetimeIndex(table.index)
    if (times == times.normalize()).all():
        return table
    earliest = _LOCAL_EVENING if is_local else _EARLIEST_EVE
    daily = [_daily(table.iloc[:, x].dropna(), earliest) for x in range(table.shape[1])]
    return pd.concat(daily, axis=1, sort=True).set_axis(table.columns, axis=1).rename_axis("Date")


def with_spellings_merged(table: pd.DataFrame) -> pd.DataFrame:
    """Merges columns whose names differ only in case, unless their prices differ on some date."""
    firsts: dict[str, object] = {}
    for name in list(table.columns):
        first = firsts.setdefault(str(name).strip().casefold(), name)
        if first is not name and not (table[first] - table[name]).abs().max() > 0:
            table = table.drop(columns=name).fillna({first: table[name]})
    return table
