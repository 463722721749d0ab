"""Reads files of prices, returns or features into one table."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rra.finance.prices import structure
from rra.finance.prices.calendars import by_day, is_intraday, with_spellings_merged
from rra.finance.prices.cells import MOST_CELLS, grid_of, name_of, require_no_errors
from rra.finance.prices.layouts import records_of
from rra.finance.prices.numbers import values_of
from rra.finance.prices.returns import adjusted, as_fractions
from rra.finance.prices.tables import table_of
from rra.finance.prices.words import MIDPOINTS, word

File = str | os.PathLike[str]

_PERCENT = re.compile(r"\b(?:in|en) (?:per ?cent|%)|[(\[]%[)\]]|percent(?:age)? returns")


class _Options(NamedTuple):
    column: str | None
    date_order: str | None
    decimal: str | None
    sheet: str | None
    encoding: str | None
    finds_bars: bool = True


def read_prices(
    files: File | Iterable[File],
    *,
    column: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    allow: str | Collection[str] = (),
) -> pd.DataFrame:
    """Returns a float column for each asset, by ascending date, with NaN for a missing price.

    A file may be CSV, .xlsx or Parquet, with a column for each asset, a line for each asset and
    date, or the fields of one asset. A ValueError names the file, the line and the cause.

    Args:
        column: The field to take, or its number in a file with no header. By default the adjusted
            close, or else the close, adjusted to any returns beside it.
        date_order: "day first", "month first" or "year first", if the dates are ambiguous.
        decimal: The decimal mark, "." or ",", if the numbers are ambiguous.
        sheet: The sheet to read, if several sheets of a workbook hold dates.
        encoding: The encoding of text that is neither Unicode nor Windows-1252, such as "cp1251".
        allow: The checks to skip, "bars" or "returns", if real prices are mistaken for those.
    """
    paths, options = _paths(files), _Options(column, date_order, decimal, sheet, encoding)
    checks = structure.allowed(allow)
    records = _records(paths, options._replace(finds_bars="bars" not in checks), "prices")
    _require_positive(records, paths)
    records["return"] = _with_delistings(records, "return")
    prices = _joined(records, paths)
    with _errors_naming(paths):
        structure.require_prices(prices, checks)
    return prices


def read_features(
    files: File | Iterable[File],
    *,
    column: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Reads series that may be 0 or negative, such as interest rates, as `read_prices` does."""
    paths, options = _paths(files), _Options(column, date_order, decimal, sheet, encoding)
    return _joined(_records(paths, options, "features"), paths)


def read_returns(
    files: File | Iterable[File],
    *,
    unit: str | None = None,
    column: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Reads simple returns, each dated by its period's end, and returns them as fractions.

    The files and the other options are those of `read_prices`.

    Args:
        unit: "fraction" or "percent". By default it is inferred from % signs, title or magnitudes.
    """
    paths, options = _paths(files), _Options(column, date_order, decimal, sheet, encoding)
    records = _records(paths, options, "returns")
    for (number, stated), own in records.groupby(["file", "unit"]):
        table, places = _pivoted(own, paths, "written")
        with _errors_naming([paths[int(str(number))]]):
            table = as_fractions(table, unit or str(stated) or None)
        records.loc[own.index, "value"] = table.to_numpy()[places] + 0 * own["value"]
    records["value"] = _with_delistings(records, "value")
    return _joined(records, paths)


def _paths(files: File | Iterable[File]) -> list[Path]:
    paths = [Path(x) for x in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not paths:
        raise ValueError("give at least one file")
    return paths


@contextmanager
def _errors_naming(paths: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        named = ", ".join(map(str, paths[:3])) + ", ..." * (len(paths) > 3)
        raise ValueError(f"{named}: {str(error).strip()}") from None


def _records_in(path: Path, options: _Options, kind: str) -> pd.DataFrame:
    grid = grid_of(path, options.sheet, options.encoding)
    try:
        table = table_of(grid.cells, options.date_order, alone=kind == "returns")
        records = records_of(table, name_of(path), options.column, kind, options.finds_bars)
    except ValueError:
        require_no_errors(grid.cells)
        raise
    rows = table.body.index.searchsorted(records["line"].to_numpy())
    records["written"], records["universal"] = (x[rows] for x in table.times)
    if kind == "returns":
        titles = " ".join(table.head.to_numpy().ravel()).lower()
        is_stated = bool(_PERCENT.search(titles)) and not re.search("decimal|fraction", titles)
        has_signs = records["text"].str.contains("%").groupby(records["asset"]).transform("any")
        is_crsp = table.head.map(word).isin([*MIDPOINTS, "permno"]).any(axis=None)
        records["unit"] = np.where(has_signs | is_stated, "percent", "fraction" if is_crsp else "")
    records["value"] = values_of(records, options.decimal, grid.has_point_decimals, kind)
    counts = records.groupby("asset", sort=False)["value"].count()
    for asset in counts.index[counts == 0][:1]:
        raise ValueError(f"it holds no {kind[:-1].replace('feature', 'value')} of {asset}")
    return records


def _records(paths: list[Path], options: _Options, kind: str) -> pd.DataFrame:
    """Returns a row for each value, with its "file", "line", "asset", "text" and times."""
    found = []
    for number, path in enumerate(paths):
        with _errors_naming([path]):
            found.append(_records_in(path, options, kind).assign(file=number))
    return pd.concat(found, ignore_index=True)


def _with_delistings(records: pd.DataFrame, field: str) -> "pd.Series[float]":
    """Returns the returns in `field`, compounded with any delisting return."""
    both = (1 + records[field].fillna(0)) * (1 + records["delisting"]) - 1
    return both.fillna(records[field])


def _require_positive(records: pd.DataFrame, paths: list[Path]) -> None:
    """Refuses prices of 0 or less, except for zeros at the end, which mark a total loss."""
    if not (records["value"] <= 0).any():
        return
    times = records["universal"].where(records["value"] > 0)
    last = times.groupby(records["asset"]).transform("max")
    faulty = (records["value"] < 0) | ((records["value"] == 0) & ~(records["universal"] > last))
    for each in records[faulty].head(1).to_dict("records"):
        own = records.loc[records["asset"] == each["asset"], "value"].to_numpy()
        raise ValueError(
            f"{paths[each['file']]}: line {each['line']}: {each['text'][:40]!r} for "
            f"{each['asset']} is not a positive price; {structure.advice_on_signs(own)}"
        )


def _pivoted(records: pd.DataFrame, paths: list[Path], time: str) -> tuple[pd.DataFrame, Any]:
    """Returns the values [time, asset] and each record's position. Refuses conflicting values."""
    rows, dates = pd.factorize(records[time], sort=True)
    columns, assets = pd.factorize(records["asset"])
    if len(dates) * len(assets) > MOST_CELLS:
        size = f"{len(dates):,} dates by {len(assets):,} assets"
        raise ValueError(f"a table of prices may have {MOST_CELLS:,} cells, not {size}")
    table, values = np.full((len(dates), len(assets)), np.nan), records["value"].to_numpy()
    given = ~np.isnan(values)
    table[rows[given], columns[given]] = values[given]
    for index in np.flatnonzero(given & (table[rows, columns] != values))[:1]:
        alike = records[given & (rows == rows[index]) & (columns == columns[index])]
        one, other = alike.drop_duplicates("value").to_dict("records")[:2]
        raise ValueError(
            f"{paths[other['file']]}: line {other['line']}: {other['asset']} is {other['value']} "
            f"on {other['written']:%Y-%m-%d}, but {one['value']} in line {one['line']} of "
            f"{paths[one['file']].name}; an asset has one price a day"
        )
    return pd.DataFrame(table, pd.DatetimeIndex(dates, name="Date"), assets), (rows, columns)


def _joined(records: pd.DataFrame, paths: list[Path]) -> pd.DataFrame:
    table, places = _pivoted(records, paths, "universal")
    is_local = not records["written"].equals(records["universal"])
    if not (intraday := is_intraday(table)) and is_local:
        table, places = _pivoted(records, paths, "written")
    if (given := records["return"].notna().to_numpy()).any():
        returns = np.full(table.shape, np.nan)
        returns[places[0][given], places[1][given]] = records["return"][given]
        table = adjusted(
            table, pd.DataFrame(returns, table.index, table.columns), records["rounding"].max()
        )
    table = with_spellings_merged(table.rename_axis(columns=None))
    return table if intraday else by_day(table, is_local)
