"""Parses dates and times in the forms that price files use."""

import calendar
import re
import unicodedata
from collections.abc import Callable
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

_MONTHS = (
    "january januar janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_NAME = r"[^\W\d_]{3,10}"
TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?(?: ?(?P<half>[ap])m)?"
    r"(?: ?[a-z]{1,4})*(?: ?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_FORMS = [
    re.compile(rf"{_WEEKDAY}{form}(?:(?:T|,? +){TIME})?", re.IGNORECASE)
    for form in (
        rf"(?P<year>\d{{4}})(?P<_>[-/ ]|\. ?)(?P<month>\d\d?|{_NAME})(?P=_)(?P<day>\d\d?)\.?",
        r"(?P<year>19\d\d|20\d\d)(?P<month>0\d|1[0-2])(?P<day>[0-3]\d)",
        r"(?P<one>\d\d?)(?P<_>[-/]|\. ?)(?P<other>\d\d?)(?P=_)(?P<year>\d{4}|\d\d)",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>{_NAME})[-/., ]*(?P<year>\d{{4}}|\d\d)",
        rf"(?P<month>{_NAME})\.?[-/ ](?P<day>\d\d?)(?:st|nd|rd|th)?[-/, ]+(?P<year>\d{{4}}|\d\d)",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월](?: ?(?P<day>\d\d?)[日일])?",
        r"(?P<year>\d{4})(?:[-/]|-?M)(?P<month>\d\d?)",
        r"(?P<year>\d{4})[- ]?Q(?P<quarter>[1-4])",
        r"(?P<month>\d\d?)/(?P<year>\d{4})",
        rf"(?P<month>{_NAME})\.?(?: (?=\d{{4}})|-)(?P<year>\d{{4}}|\d\d)",
    )
]
_YEAR_AND_MONTH = r"(?:18|19|20)\d\d(?:0[1-9]|1[0-2])"
_SERIAL_DATE = re.compile(r"[1-9]\d{4}(?:\.\d+)?|-?[1-9]\d{5,18}(?:\.0+)?")
_UNIX_UNITS = {1e10: 1, 1e13: 1e3, 1e16: 1e6, np.inf: 1e9}  # per second, by the largest value
_LAST_YEAR = 2200
_EXCEL_DAYS, _EXCEL_DAYS_TO_1970, _DAY = 1e5, 25_569, 86_400


class Times(NamedTuple):
    written: pd.DatetimeIndex
    """Each line's time as written, in its own time zone."""
    universal: pd.DatetimeIndex
    """Each line's time in UTC if it gives an offset, and otherwise as written."""


def month_of(name: str) -> int | None:
    """Returns the month, 1 to 12, from its number or the start of its name in seven languages."""
    if name.isdigit():
        return int(name) if 1 <= int(name) <= 12 else None
    plain = unicodedata.normalize("NFKD", name.lower()).encode("ascii", "ignore").decode()
    found = [n for n, names in enumerate(_MONTHS, 1) if f" {plain}" in f" {names}"]
    return found[0] if len(found) == 1 and len(plain) == len(name) > 2 else None


def _parts(text: str) -> dict[str, str] | None:
    if len(text) > 64:
        return None
    return next((found.groupdict() for form in _FORMS if (found := form.fullmatch(text))), None)


def looks_like_a_date(text: str) -> bool:
    return _parts(text) is not None


def is_serial_date(text: str) -> bool:
    """Returns whether the text may be a numeric date: Excel's serial days, Unix time or YYYYMM."""
    return bool(_SERIAL_DATE.fullmatch(text))


def _date(year: str, month: str, day: str | None) -> date:
    """Returns the date or, if no day is given, the last day of the month."""
    whole, number = int(year) + 2000 * (len(year) < 4), month_of(month) or 0
    whole -= 100 * (len(year) < 4 and whole > date.today().year)
    if whole > _LAST_YEAR:
        raise ValueError("a year of another calendar")
    return date(whole, number, int(day) if day else calendar.monthrange(whole, number)[1])


_ORDERS: dict[str, Callable[[str, str, str], date]] = {
    "day first": lambda one, other, last: _date(last, other, one),
    "month first": lambda one, other, last: _date(last, one, other),
    "year first": lambda one, other, last: (
        _date(one, other, last) if len(last + one) == 4 else date(0, 0, 0)
    ),
}


def _day(parts: dict[str, str], order: str) -> date | None:
    try:
        if "one" in parts:
            return _ORDERS[order](parts["one"], parts["other"], parts["year"])
        month = parts.get("month") or str(3 * int(parts["quarter"]))
        return _date(parts["year"], month, parts.get("day"))
    except (KeyError, ValueError):
        return None


def _time_and_offset(parts: dict[str, str]) -> tuple[int, int]:
    """Returns the time of day and the UTC offset, both in seconds."""
    hour, minute, second, hours, minutes = (
        int(parts.get(x) or 0) for x in ("hour", "minute", "second", "hours", "minutes")
    )
    if half := parts.get("half"):
        hour = hour % 12 + 12 * (half.lower() == "p")
    ahead = (3600 * hours + 60 * minutes) * (-1 if parts.get("sign") == "-" else 1)
    return min(3600 * hour + 60 * minute + second, _DAY - 1), ahead


def _from_serial_dates(counts: "pd.Index[str]") -> pd.DatetimeIndex:
    numbers = counts.astype(float).to_numpy()
    if (largest := np.abs(numbers).max()) < _EXCEL_DAYS:
        seconds = (numbers - _EXCEL_DAYS_TO_1970) * _DAY
    else:
        seconds = numbers / next(unit for most, unit in _UNIX_UNITS.items() if largest < most)
    return pd.DatetimeIndex(seconds.round().astype(np.int64).astype("M8[s]"))


def times_of(texts: "pd.Series[str]", date_order: str | None) -> Times:
    """Parses the texts, indexed by line, in the one order of day and month that fits them all."""
    if date_order not in (None, *_ORDERS):
        raise ValueError(f"date_order must be one of {list(_ORDERS)}, not {date_order!r}")
    codes, distinct = pd.factorize(texts.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True))

    def place(index: int) -> str:
        return f"line {texts.index[codes == index][0]}: {distinct[index]!r}"

    parts = [_parts(text) or {} for text in distinct]
    if distinct.str.fullmatch(_YEAR_AND_MONTH).mean() > 0.5:
        parts = [{"year": x[:4], "month": x[4:]} if len(x) == 6 else {} for x in distinct]
    elif (counts := np.array([is_serial_date(x) for x in distinct])).sum() > 2 * sum(
        map(bool, parts)
    ):
        for index in np.flatnonzero(~counts)[:1]:
            raise ValueError(f"{place(index)} is not a date")
        times = _from_serial_dates(distinct)
        if times.year.isin([1969, 1970]).all() and times.second.any():  # as 230313 would come out
            raise ValueError(f"{place(0)} is not a date: write its year in full")
        return Times(times[codes], times[codes])
    orders = [date_order] if date_order else _ORDERS
    readings = {order: [_day(each, order) for each in parts] for order in orders}
    whole = {order: found for order, found in readings.items() if None not in found}
    if not whole:
        order = min(readings, key=lambda x: readings[x].count(None))
        index = readings[order].index(None)
        like = f", read {order} like the others" if "one" in parts[index] else ""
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
    seconds, ahead = np.array(list(map(_time_and_offset, parts)), "m8[s]").T
    written = np.array(next(iter(whole.values())), "M8[s]") + seconds
    return Times(pd.DatetimeIndex(written[codes]), pd.DatetimeIndex((written - ahead)[codes]))
