"""Finds the table in a grid of cells: its header, its lines, and each line's time."""

import re
import warnings
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rra.finance.prices.cells import OPENING_LINES
from rra.finance.prices.dates import (
    TIME,
    Times,
    is_serial_date,
    looks_like_a_date,
    month_of,
    times_of,
)
from rra.finance.prices.numbers import Array, is_a_number
from rra.finance.prices.words import DATES, DAYS, word

_YEAR = r"(?:18|19|20)\d\d"
_CLOCK = re.sub(r"\?P<\w+>", "?:", TIME)


class Table(NamedTuple):
    """A table of text cells. Rows are indexed by line number, and columns are numbered from 0."""

    head: pd.DataFrame
    """All the lines above the first price."""
    header: int | None
    """The number of the line that names the columns, if there is one."""
    body: pd.DataFrame
    label: int
    """The label of the column of dates."""
    times: Times


def _has_a_number(lines: pd.DataFrame) -> Array:
    cells = pd.Series(lines.to_numpy().ravel(), dtype=str)
    return np.asarray(is_a_number(cells).reshape(lines.shape).any(axis=1))


def _with_date_parts_joined(cells: pd.DataFrame) -> pd.DataFrame:
    """Joins adjacent year, month and any day columns, in that order or its reverse, into one."""
    whole = cells.iloc[:, :6].replace(r"^(\d+)\.0+$", r"\1", regex=True)
    opening = whole.head(OPENING_LINES)
    labels = list(whole.columns)
    for run in (labels[::-1], labels):
        for year, month, day in zip(run, run[1:], [*run[2:], None], strict=False):
            dated = opening[year].str.fullmatch(_YEAR) & opening[month].map(month_of).notna()
            if not dated.any() or not dated[dated.idxmax() :].mean() > 0.6:
                continue
            parts, days = [year, month], opening.loc[dated].get(day)
            if days is not None and days.str.fullmatch(r"[0-2]?\d|3[01]").all():
                is_named = opening[day].map(word).isin(DAYS).any()
                is_needed = is_named or opening.loc[dated, parts].duplicated().any()
                parts += [day] if day is not None and is_needed else []
            lines, joined = whole[year].str.fullmatch(_YEAR), whole[year].copy()
            numbers = whole.loc[lines, month].map(lambda x: str(month_of(x) or x))
            joined[lines] += "-" + numbers + ("-" + whole.loc[lines, day] if parts[2:] else "")
            return cells.drop(columns=parts).join(joined).sort_index(axis=1)
    return cells


def _serial_dates(opening: pd.DataFrame) -> pd.DataFrame:
    """Flags the numbers that are dates: under a date heading, or in a sorted first column."""
    counts, named = opening.map(is_serial_date), opening.map(word).isin(DATES).any()
    for label in [] if (named & counts.any()).any() else counts.columns[counts.any()][:1]:
        steps = np.diff(opening.loc[counts[label], label].astype(float).iloc[:3])
        named[label] = label == opening.columns[0] and ((steps >= 0).all() or (steps <= 0).all())
    return counts & named


def _date_column(opening: pd.DataFrame) -> tuple[int, "pd.Series[bool]"]:
    """Returns the label of the column of dates, and which opening lines have a date in it."""
    dated, named = opening.map(looks_like_a_date), opening.map(word).isin(DATES).any()
    counted = _serial_dates(opening)
    is_counted = dated.sum().max() < counted.sum().max()  # then the others are a title's
    dated = counted if is_counted else dated | (counted & named)
    if not dated.any(axis=None):
        raise ValueError("it holds no column of dates, and so no prices")
    counts = dated.sum()
    candidates = counts >= counts.max() / 2
    label = int((candidates & named if (candidates & named).any() else candidates).idxmax())
    if counts.max() == 1 and dated.sum(axis=1).max() > 2:
        raise ValueError("its dates run along a line: they must run down a column")
    return label, dated[label]


def _first_section(body: pd.DataFrame, label: int, titles: pd.Index, alone: bool) -> pd.DataFrame:
    """Returns the first table in the body, with any later sections that continue it.

    A section of yearly figures is left out. If `alone`, so is a section that repeats the dates;
    otherwise its values must agree with the first's.
    """
    edges = np.unique([0, *body.index.searchsorted(titles.to_numpy()), len(body)])
    first, *others = (body.iloc[start:end] for start, end in pairwise(edges))
    kept = [first]
    for each in others:
        if each[label].str.fullmatch(_YEAR).all():
            continue
        if alone and each[label].isin(first[label]).all():
            message = f"only the first table is read, and not that from line {each.index[0]} on"
            warnings.warn(message, stacklevel=1)
            break
        kept.append(each)
    return pd.concat(kept)


def _with_times_joined(head: pd.DataFrame, body: pd.DataFrame, label: int) -> pd.DataFrame:
    """Appends the time of day to the dates, if it has a column of its own."""
    opening = body.head(OPENING_LINES)
    for other in body.columns[:6].drop([label], errors="ignore"):
        times = body[other]
        if head[other].map(word).eq("time").any() and opening[other].str.fullmatch(r"\d{6}").all():
            times = times.str[:2] + ":" + times.str[2:4] + ":" + times.str[4:]
        if times.head(OPENING_LINES).str.fullmatch(_CLOCK, case=False).all():
            body = body.drop(columns=other)
            body[label] = (body[label] + " " + times).str.strip()
            break
    return body


def _header(opening: pd.DataFrame, label: int, dated: "pd.Series[bool]", first: Any) -> int | None:
    """Returns the number of the line that names the columns, above the `first` line of prices."""
    above = opening[(opening.index < first) & ~dated]
    if len(named := above.index[above[label].map(word).isin(DATES)]):
        return int(named[-1])
    filled, wanted = (above != "").sum(axis=1), (opening.loc[first] != "").sum()
    if above.empty or filled.iloc[-1] < min(wanted - 1, 3):
        return None  # or only a title
    has_units = len(above) > 1 and not above[label].iloc[-1] and filled.iloc[-2] >= wanted
    return int(above.index[-2 if has_units else -1])


def table_of(cells: pd.DataFrame, date_order: str | None, alone: bool) -> Table:
    """Finds the table among the cells. If `alone`, a later table on the same dates is left out."""
    if not cells.head(OPENING_LINES).map(looks_like_a_date).sum().max() > 2:
        cells = _with_date_parts_joined(cells)
    opening = cells.head(OPENING_LINES)
    label, dated = _date_column(opening)
    priced = _has_a_number(opening.drop(columns=label))
    header = _header(
        opening, label, dated, (dated & priced if (dated & priced).any() else dated).idxmax()
    )
    body = cells.loc[(header or opening.index[dated][0] - 1) + 1 :]
    # A line of units, a note or the header again is dropped. A bad date beside a number is not.
    odd = body[~body[label].str.contains(r"\d") | (body != "").sum(axis=1).eq(1)]
    again = odd.eq(cells.loc[header]).all(axis=1) if header else False
    skipped = odd.index[~_has_a_number(odd.drop(columns=label)) | again]
    if (body := body.drop(index=skipped)).empty:
        raise ValueError("it holds no prices")
    head = cells.loc[: body.index[0] - 1]
    body = _with_times_joined(head, _first_section(body, label, skipped, alone), label)
    return Table(head[body.columns], header, body, label, times_of(body[label], date_order))
