"""A file as a grid of text, whose index is the line's number."""

import csv
import io
import zipfile
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from charset_normalizer import from_bytes

from rra.finance.prices.dates import looks_like_a_date

MOST_BYTES, MOST_CELLS = 500_000_000, 50_000_000
OPENING_LINES = 200
"""In which the table must begin."""
_SEPARATORS = ",;\t| "


class Grid(NamedTuple):
    cells: pd.DataFrame
    has_point_decimals: bool
    """Whether 1.234 is a little over 1, unless another number says otherwise."""


def _require_within(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"it has {count:,} {what}, and a price file may have {most:,}")


def _from_text(contents: bytes, encoding: str | None) -> Grid:
    # A table of numbers has too few letters to tell one code page from another.
    allowed = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    if (decoded := from_bytes(contents, cp_isolation=allowed, threshold=1).best()) is None:
        raise ValueError(f"it is not an .xlsx workbook, Parquet, or text in {' or '.join(allowed)}")
    text = io.StringIO(str(decoded), newline=None).getvalue()
    opening = text.split("\n", OPENING_LINES)[:OPENING_LINES]

    def rows(separator: str) -> list[list[str]]:
        return list(csv.reader(opening, delimiter=separator, skipinitialspace=True))

    def fitness(separator: str) -> tuple[int, int]:
        split = [row for row in rows(separator) if len(row) > 1]
        dated = sum(any(looks_like_a_date(x.strip()) for x in row) for row in split)
        return dated, len(split) * (not dated and separator != " ")

    separator = max(_SEPARATORS, key=fitness)
    width = max(map(len, rows(separator)), default=0) + 1  # a spare, for a stray separator
    _require_within(width * text.count("\n"), MOST_CELLS, "cells")
    cells = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        names=range(width),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return Grid(cells, separator == ",")


def _text_of(value: Any) -> str:
    return value.isoformat() if isinstance(value, date) else "" if value is None else str(value)


def _from_workbook(path: Path, sheet: str | None) -> Grid:
    with zipfile.ZipFile(path) as archive:
        _require_within(sum(x.file_size for x in archive.infolist()), MOST_BYTES, "bytes unpacked")
    sheets = pd.read_excel(
        path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    grids = {name: each.fillna("").map(_text_of) for name, each in sheets.items()}
    if sheet is not None and sheet not in grids:
        raise ValueError(f"it has no sheet {sheet!r}, only {list(grids)}")
    dated = [x for x in grids if grids[x].head(OPENING_LINES).map(looks_like_a_date).any(axis=None)]
    if sheet is None and len(dated) > 1:
        raise ValueError(f"the sheets {dated} all hold dates: choose one with sheet=")
    return Grid(grids[sheet or [*dated, *grids][0]], True)


def _from_parquet(path: Path) -> Grid:
    from pyarrow import parquet

    about = parquet.read_metadata(path)
    _require_within(about.num_rows * about.num_columns, MOST_CELLS, "cells")
    table = pd.read_parquet(path)
    table = table.reset_index(drop=isinstance(table.index, pd.RangeIndex))
    header = table.columns.to_frame().T.set_axis(range(table.shape[1]), axis=1)
    body = table.set_axis(header.columns, axis=1)
    return Grid(pd.concat([header.astype(str), body.astype(str)], ignore_index=True), True)


def grid_of(path: Path, sheet: str | None, encoding: str | None) -> Grid:
    _require_within(path.stat().st_size, MOST_BYTES, "bytes")
    kind = path.suffix.lower()
    if kind in (".xls", ".ods", ".numbers"):
        raise ValueError("save it as .xlsx or CSV")
    try:
        if kind in (".xlsx", ".xlsm"):
            grid = _from_workbook(path, sheet)
        else:
            grid = (
                _from_parquet(path)
                if kind in (".parquet", ".pq")
                else _from_text(path.read_bytes(), encoding)
            )
    except (csv.Error, zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"it is damaged: {error}") from None
    cells = grid.cells.fillna("").astype(str).apply(lambda column: column.str.strip())
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    filled = cells != ""
    return grid._replace(cells=cells.loc[filled.any(axis=1), filled.any(axis=0)])
