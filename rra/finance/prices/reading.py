"""Files of prices, as one table."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from rra.finance.prices.cells import MOST_CELLS, grid_of
from rra.finance.prices.dates import dates_of
from rra.finance.prices.layouts import records_of
from rra.finance.prices.numbers import prices_of

File = str | os.PathLike[str]


def read_prices(
    files: File | Iterable[File],
    *,
    column: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """A float column for each asset, by ascending date. NaN marks a day on which it has no price.

    A file may be CSV, .xlsx or Parquet, with a column for each asset, a line for each asset and
    date, or the fields of one asset. A ValueError names the file, the line and the cause.

    Args:
        column: The field to take. By default the adjusted close, or else the close.
        date_order: "day first", "month first" or "year first", where the dates leave it open.
        decimal: "." or ",", where the numbers leave it open.
        sheet: Where several sheets of a workbook hold dates.
        encoding: Of text that is neither Unicode nor Windows-1252, such as "cp1251".
    """
    return _read(files, False, column, date_order, decimal, sheet, encoding)


def read_features(
    files: File | Iterable[File],
    *,
    column: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """As `read_prices`, for series that may be 0 or negative, such as a rate or a spread."""
    return _read(files, True, column, date_order, decimal, sheet, encoding)


def _read(
    files: File | Iterable[File],
    signed: bool,
    column: str | None,
    date_order: str | None,
    decimal: str | None,
    sheet: str | None,
    encoding: str | None,
) -> pd.DataFrame:
    paths = [Path(x) for x in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not paths:
        raise ValueError("give at least one file")
    tables = []
    for number, path in enumerate(paths):
        try:
            grid = grid_of(path, sheet, encoding)
            dates, records = records_of(grid.cells, path.stem, column)
            records["date"] = dates_of(dates, date_order)[
                dates.index.searchsorted(records["line"].to_numpy())
            ]
            records["price"] = prices_of(records, decimal, grid.has_point_decimals, signed)
            counts = records.groupby("asset", sort=False)["price"].count()
            for asset in counts.index[counts == 0][:1]:
                raise ValueError(f"it holds no price of {asset}")
        except ValueError as error:
            raise ValueError(f"{path}: {str(error).strip()}") from None
        tables.append(records.drop(columns="text").assign(file=number))
    return _joined(pd.concat(tables, ignore_index=True), paths)


def _joined(records: pd.DataFrame, paths: list[Path]) -> pd.DataFrame:
    """A price may be repeated, in one file or in two, but not contradicted."""
    assets = pd.Index(records["asset"].unique())
    records = records.dropna()
    rows, dates = pd.factorize(records["date"], sort=True)
    if len(dates) * len(assets) > MOST_CELLS:
        size = f"{len(dates):,} dates by {len(assets):,} assets"
        raise ValueError(f"a table of prices may have {MOST_CELLS:,} cells, not {size}")
    columns, prices = assets.get_indexer(records["asset"]), records["price"].to_numpy()
    table = np.full((len(dates), len(assets)), np.nan)
    table[rows, columns] = prices
    for index in np.flatnonzero(table[rows, columns] != prices)[:1]:
        alike = records[(rows == rows[index]) & (columns == columns[index])]
        one, other = alike.drop_duplicates("price").to_dict("records")[:2]
        raise ValueError(
            f"{paths[other['file']]}: line {other['line']}: {other['asset']} is {other['price']} "
            f"on {other['date']:%Y-%m-%d}, but {one['price']} in line {one['line']} of "
            f"{paths[one['file']].name}; an asset has one price a day"
        )
    return pd.DataFrame(table, pd.DatetimeIndex(dates, name="Date"), assets)
