"""Dates as they are written, each the day that it says: a time or a time zone is dropped."""

import calendar
import re
from collections.abc import Callable
from datetime import date, timedelta

import numpy as np
import pandas as pd

_MONTHS = "january february march april may june july august september october november december"
_TIME = (
    r"(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[a-z]{1,4})*(?: ?[-+]\d\d:?(?:\d\d)?)?)?"
)
_FORMS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?{form}{_TIME}", re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})(?P<_>[-/. ])(?P<month>\d\d?|[a-z]{3,9})(?P=_)(?P<day>\d\d?)\.?",
        r"(?P<year>19\d\d|20\d\d)(?P<month>0\d|1[0-2])(?P<day>[0-3]\d)",
        r"(?P<one>\d\d?)(?P<_>[-/]|\. ?)(?P<other>\d\d?)(?P=_)(?P<year>\d{4}|\d\d)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]{3,9})[-/., ]*(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.?[-/ ](?P<day>\d\d?)(?:st|nd|rd|th)?[-/, ]+(?P<year>\d{4}|\d\d)",
        r"(?P<year>\d{4})-(?P<month>\d\d)",
        r"(?P<month>[a-z]{3,9})[- ](?P<year>\d{4})",
    )
]
_COUNTS = {
    5: (date(1899, 12, 30), 1),
    9: (date(1970, 1, 1), 86_400),
    10: (date(1970, 1, 1), 86_400),
}
_COUNTS |= {12: (date(1970, 1, 1), 86_400_000), 13: (date(1970, 1, 1), 86_400_000)}
"""By its digits, where a count starts and how many make a day: Excel's, and Unix time."""


def _parts(text: str) -> dict[str, str] | None:
    if len(text) > 64:
        return None
    return next((found.groupdict() for form in _FORMS if (found := form.fullmatch(text))), None)


def looks_like_a_date(text: str) -> bool:
    return _parts(text) is not None


def is_a_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) in _COUNTS


def _date(year: str, month: str, day: str | None) -> date:
    """With no day, the month's last."""
    names = (x.startswith(month.lower()) for x in _MONTHS.split())
    number = int(month) if month.isdigit() else list(names).index(True) + 1
    whole = int(year) + 2000 * (len(year) < 4)
    whole -= 100 * (len(year) < 4 and whole > date.today().year)
    return date(whole, number, int(day) if day else calendar.monthrange(whole, number)[1])


_ORDERS: dict[str, Callable[[str, str, str], date]] = {
    "day first": lambda one, other, last: _date(last, other, one),
    "month first": lambda one, other, last: _date(last, one, other),
    "year first": lambda one, other, last: (
        _date(one, other, last) if len(last + one) == 4 else date(0, 0, 0)
    ),
}


def _read(text: str, order: str) -> date | None:
    if is_a_count(text):
        start, each = _COUNTS[len(text)]
        return start + timedelta(int(text) // each)
    try:
        parts = _parts(text) or {}
        if "one" in parts:
            return _ORDERS[order](parts["one"], parts["other"], parts["year"])
        return _date(parts["year"], parts["month"], parts.get("day"))
    except (KeyError, ValueError):
        return None


def dates_of(texts: "pd.Series[str]", date_order: str | None) -> pd.DatetimeIndex:
    """The order of day and month is the one that fits every line."""
    if date_order not in (None, *_ORDERS):
        raise ValueError(f"date_order must be one of {list(_ORDERS)}, not {date_order!r}")
    codes, distinct = pd.factorize(texts)
    readings = {
        x: [_read(text, x) for text in distinct] for x in ([date_order] if date_order else _ORDERS)
    }

    def place(index: int) -> str:
        return f"line {texts.index[codes == index][0]}: {distinct[index]!r}"

    whole = {order: found for order, found in readings.items() if None not in found}
    if not whole:
        order = min(readings, key=lambda x: readings[x].count(None))
        index = readings[order].index(None)
        like = f", read {order} like the others" if "one" in (_parts(distinct[index]) or {}) else ""
        raise ValueError(f"{place(index)} is not a date{like}")
    if "year first" in whole and len(whole) > 1:  # the days of the month would span thirty years
        spans = {order: max(found) - min(found) for order, found in whole.items()}  # type: ignore[type-var, operator]
        whole = {order: x for order, x in whole.items() if spans[order] <= 10 * min(spans.values())}
    for index, options in enumerate(zip(*whole.values(), strict=True)):
        if len(set(options)) > 1:
            raise ValueError(
                f"{place(index)} may be {' or '.join(map(str, dict.fromkeys(options)))}: give "
                f"date_order={' or '.join(map(repr, whole))}"
            )
    return pd.DatetimeIndex(np.array(next(iter(whole.values())), "datetime64[s]")[codes])
