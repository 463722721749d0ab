"""Reads a file into a grid of text cells, indexed by line number."""

import csv
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from datetime import date
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from charset_normalizer import from_bytes
from pandas.io.common import get_handle  # type: ignore[import-not-found]

from rra.finance.prices.dates import looks_like_a_date

MOST_BYTES, MOST_CELLS = 500_000_000, 50_000_000
OPENING_LINES = 200
"""The table must begin within this many lines."""
_SEPARATORS = ",;\t| "
_PACKED = ".gz", ".bz2", ".xz", ".zip"
_DAMAGE = (
    csv.Error,
    EOFError,
    KeyError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
_ERROR = r"#(?:[A-Z/0]+[?!]|N/A (?:Requesting|Invalid).*|#+)"  # such as #NAME? and #REF!


class Grid(NamedTuple):
    cells: pd.DataFrame
    has_point_decimals: bool
    """Whether the format suggests that the point in 1.234 is a decimal mark."""


def _require_within(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"it has {count:,} {what}, and a price file may have {most:,}")


def _from_text(contents: bytes, encoding: str | None) -> Grid:
    # A table of numbers has too few letters to tell one code page from another.
    allowed = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    decoded = from_bytes(contents, cp_isolation=allowed, threshold=1).best()
    # No Western word has four accented letters in a row.
    if decoded is None or (
        not encoding and decoded.encoding == "cp1252" and re.search(rb"[\xa1-\xff]{4}", contents)
    ):
        raise ValueError(
            f"it is not an .xlsx workbook, Parquet, or text in {' or '.join(allowed)}: name its "
            'code page, as in encoding="gbk", "cp932" or "cp1251"'
        )
    text = io.StringIO(str(decoded), newline=None).getvalue()
    opening = text.split("\n", OPENING_LINES)[:OPENING_LINES]

    def rows(separator: str) -> list[list[str]]:
        return list(csv.reader(opening, delimiter=separator, skipinitialspace=True))

    def separator_score(separator: str) -> tuple[int, int]:
        split = [row for row in rows(separator) if len(row) > 1]
        dated = sum(
            row[0].strip().isdigit() or any(looks_like_a_date(x.strip()) for x in row)
            for row in split
        )
        return dated, len(split) * (not dated and separator != " ")

    separator = max(_SEPARATORS, key=separator_score)
    width = max(map(len, rows(separator)), default=0) + 1  # one spare, for a stray separator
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


def _from_workbook(file: io.BytesIO, sheet: str | None) -> Grid:
    from openpyxl import load_workbook  # pandas would make an error such as #REF! a missing value

    with zipfile.ZipFile(file) as archive:
        _require_within(sum(x.file_size for x in archive.infolist()), MOST_BYTES, "bytes unpacked")
    grids = {}
    for each in load_workbook(file, read_only=True, data_only=True).worksheets:
        each.reset_dimensions()  # which a file may misstate
        columns = zip_longest(*(map(_text_of, row) for row in each.values), fillvalue="")
        grids[each.title] = pd.DataFrame(dict(enumerate(columns)), dtype=str)
    if sheet is not None and sheet not in grids:
        raise ValueError(f"it has no sheet {sheet!r}, only {list(grids)}")
    dated = [x for x in grids if grids[x].head(OPENING_LINES).map(looks_like_a_date).any(axis=None)]
    if sheet is None and len(dated) > 1:
        raise ValueError(f"the sheets {dated} all hold dates: choose one with sheet=")
    return Grid(grids[sheet or [*dated, *grids][0]], True)


def _from_parquet(file: io.BytesIO) -> Grid:
    from pyarrow import parquet

    about = parquet.read_metadata(file)
    _require_within(about.num_rows * about.num_columns, MOST_CELLS, "cells")
    table = pd.read_parquet(file)
    table = table.reset_index(drop=isinstance(table.index, pd.RangeIndex))
    header = table.columns.to_frame().T.set_axis(range(table.shape[1]), axis=1)
    body = table.set_axis(header.columns, axis=1)
    return Grid(pd.concat([header.astype(str), body.astype(str)], ignore_index=True), True)


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _PACKED else path


def name_of(path: Path) -> str:
    """Returns the file's name, without its format and compression suffixes."""
    return _unpacked(path).stem


def require_no_errors(cells: pd.DataFrame) -> None:
    """Refuses a spreadsheet's error cells, such as #REF!."""
    for line, row in cells.head(OPENING_LINES).iterrows():
        for text in row[row.str.fullmatch(_ERROR)]:
            raise ValueError(
                f"line {line} holds {text}, a spreadsheet's error: let it work out its formulas, "
                "and save it again"
            )


def grid_of(path: Path, sheet: str | None, encoding: str | None) -> Grid:
    _require_within(path.stat().st_size, MOST_BYTES, "bytes")
    if _unpacked(path).suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError("save it as .xlsx or CSV")
    try:
        with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as opened:
            contents = opened.handle.read(MOST_BYTES + 1)
        _require_within(len(contents), MOST_BYTES, "bytes or more, unpacked")
        if contents.startswith(b"PK\x03\x04"):
            grid = _from_workbook(io.BytesIO(contents), sheet)
        elif contents.startswith(b"PAR1"):
            grid = _from_parquet(io.BytesIO(contents))
        else:
            grid = _from_text(contents, encoding)
    except (*_DAMAGE, gzip.BadGzipFile) as error:
        raise ValueError(f"it is damaged: {error}") from None
    cells = grid.cells.fillna("").astype(str).apply(lambda column: column.str.strip())
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    filled = cells != ""
    return grid._replace(cells=cells.loc[filled.any(axis=1), filled.any(axis=0)])
