"""Finds the columns of a table that hold each asset's closing prices, or its returns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rra.finance.prices import structure, words
from rra.finance.prices.numbers import Array, is_a_number, parse_numbers
from rra.finance.prices.tables import Table
from rra.finance.prices.words import word

_MOST_FIELDS, _SAMPLED_LINES = 100, 500
_NO_RETURNS = {*words.PRICES, "open", "high", "low", "volume"}


class Column(NamedTuple):
    label: Any
    asset: str
    field: str


def _two_level_columns(head: pd.DataFrame, label: int) -> list[Column] | None:
    """Reads a header with a line of fields and one of tickers, in either order, as yfinance's."""
    values = head.drop(columns=label)
    lines = values.loc[values.index[(values != "").any(axis=1)][-3:]]
    lines = lines.replace("", np.nan).ffill(axis=1).fillna("")
    has_fields = lines.map(word).isin([*words.PRICES, *words.RETURNS]).any(axis=1)
    pairs = sorted(permutations(lines.index[::-1], 2), key=lambda x: bool(has_fields[x[1]]))
    for fields, tickers in (x for x in pairs if has_fields[x[0]]):
        found, names = lines.loc[fields].map(word), lines.loc[tickers]
        is_marked = word(str(head.loc[tickers, label])) in words.ASSETS or found.duplicated().any()
        if is_marked and names.iloc[0]:
            return [Column(x, names[x], found[x]) for x in values.columns]
    return None


def _joined_name_columns(names: "pd.Series[str]") -> list[Column] | None:
    """Reads headings that join an asset and a field, such as AAA.Close or Volume_AAA."""
    field = r"(?P<field>(?:adj(?:usted)?[ ._]?)?close|adjusted|open|high|low|volume|price|return)"
    for form in (rf"(?P<asset>.+?)[ ._-]+{field}", rf"{field}[ ._-]+(?P<asset>.+)"):
        found = [re.fullmatch(form, name, re.IGNORECASE) for name in names]
        if all(found) and not names.map(words.field_of).isin([*words.PRICES, *words.RETURNS]).any():
            return [
                Column(x, y["asset"], word(y["field"]))
                for x, y in zip(names.index, found, strict=True)
                if y
            ]
    return None


def _are_fields(found: "pd.Series[str]", wanted: Sequence[str]) -> bool:
    """Returns whether the headings are one asset's fields. LOW and OPEN are also tickers."""
    besides, prices = (
        (found.isin(words.BESIDES) | found.str.endswith("return")).sum(),
        found[found.isin([*words.PRICES, *wanted])],
    )
    is_sure = not prices.isin(words.ALSO_TICKERS).all() or len(prices) == len(found)
    return bool(is_sure or (besides and len(prices)) or besides > 2)


def _ticker_column(names: "pd.Series[str]", table: Table) -> Any:
    """Returns the label of the ticker column if the table is in long format, and otherwise None."""
    found, body, times = names.map(word), table.body, table.times.universal
    for label in (x for each in words.ASSETS for x in found.index[found == each]):
        if found.isin([*words.PRICES, *words.RETURNS]).any() or not is_a_number(body[label]).any():
            return label
    for label in names.index[:_MOST_FIELDS] if times.nunique() <= len(times) / 1.5 else ():
        texts = body[label]
        is_code = not texts.str.fullmatch(r"[-+]?\d*[.,]\d+|").any()
        repeats = is_code and len(names) > 1 and 1 < texts.nunique() <= len(texts) / 1.5
        if repeats and not pd.MultiIndex.from_arrays([times, texts]).has_duplicates:
            return label
    return None


def _assets(names: "pd.Series[str]", body: pd.DataFrame, key: Any) -> "pd.Series[str]":
    """Returns each line's asset. CRSP's PERMNO, if present, resolves renamed and reused tickers."""
    tickers: pd.Series[str] = body[key]
    for numbers in (body[x] for x in names.index[names.map(word) == "permno"] if x != key):
        first = tickers.mask(tickers == "").groupby(numbers, sort=False).first()
        first = first.fillna(first.index.to_series())
        tickers = numbers.map(first.where(~first.duplicated(), first + " " + first.index))
    if (tickers == "").any():
        raise ValueError(f"line {(tickers == '').idxmax()}: the ticker is missing")
    return tickers


def _headings(table: Table) -> "pd.Series[str]":
    """Returns the headings other than the dates'. A blank one before the dates is a row number."""
    body, label, header = table.body, table.label, table.header
    if header is None:
        labels = body.columns.drop([label])
        return pd.Series([str(int(x) + 1) for x in labels], labels, dtype=str)
    names = pd.Series(table.head.loc[header]).drop(label)
    for each in names.index[(names == "") & (names.index > label)]:
        for line, text in body[each][body[each] != ""][:1].items():
            raise ValueError(f"line {line}: {text!r} is under no heading of line {header}")
    return names[names != ""]


def _best_columns(columns: list[Column], body: pd.DataFrame, wanted: Sequence[str]) -> list[Column]:
    """Returns, for each asset, the first of the `wanted` fields that is not empty."""
    for (asset, field), count in Counter(x[1:] for x in columns).items():
        if count > 1 and field in wanted:
            raise ValueError(f"{count} columns hold the prices of {asset}")
    filled, best = (body != "").any(), dict[str, Column]()
    ranked = (x for x in columns if x.field in wanted)
    for each in sorted(ranked, key=lambda x: (not filled[x.label], wanted.index(x.field))):
        best.setdefault(each.asset, each)
    for asset in (x.asset for x in columns if x.asset not in best):
        fields = [x.field for x in columns if x.asset == asset]
        sought = "close" if wanted is words.PRICES else "return" if wanted[1:] else wanted[0]
        raise ValueError(f"{asset} has no {sought} among {fields}: choose one with column=")
    if not best:
        raise ValueError("there is no column of prices")
    return [best[asset] for asset in dict.fromkeys(x.asset for x in columns)]


class _Layout:
    """The mapping from a table's columns to assets and fields."""

    def __init__(self, table: Table, name: str, kind: str, chosen: bool, finds_bars: bool) -> None:
        """`name` is the asset if the file names none. `chosen` means that `column=` was given."""
        self._table, self._kind, self._finds_bars = table, kind, finds_bars
        self.wanted = words.RETURNS if kind == "returns" else words.PRICES
        self.assets: pd.Series[str] | None = None
        """The asset of each line, if the table is in long format."""
        self.columns = _two_level_columns(table.head, table.label) or self._one_level(name, chosen)

    def sample(self, labels: Sequence[Any]) -> Array:
        """Returns the numbers in these columns on one asset's first lines, by ascending time."""
        times = self._table.times.universal.to_series(index=self._table.body.index)
        if self.assets is not None:
            times = times[self.assets == self.assets.mode()[0]]
        lines = times.drop_duplicates().sort_values().index[:_SAMPLED_LINES]
        return parse_numbers(self._table.body.loc[lines, list(labels)])

    def _one_level(self, name: str, chosen: bool) -> list[Column]:
        names = _headings(self._table)
        if (key := _ticker_column(names, self._table)) is not None:
            self.assets, names = _assets(names, self._table.body, key), names.drop(key)
        found = names.map(words.field_of)
        if joined := _joined_name_columns(names):
            return joined
        fields = [Column(x, name, found[x]) for x in names.index]
        if chosen or (found.isin(self.wanted).any() and _are_fields(found, self.wanted)):
            return fields
        if self._finds_bars and (close := self._close_by_structure(names)) is not None:
            field = "return" if self._kind == "returns" else "close"
            return [x._replace(field=field) if x.label == close else x for x in fields]
        if _are_fields(found, self.wanted) or (key is not None and len(names) > 1):
            return fields
        if self._table.header is None and len(names) > 1:
            raise ValueError(
                "no header names its columns: add one, or give the number of the prices' as column="
            )
        if self._table.head[self._table.label].map(word).isin(found[found != ""]).any():
            raise ValueError("it has several columns of dates: give each table a file of its own")
        names = names if self._table.header else pd.Series(name, names.index)
        return [Column(x, names[x], self.wanted[0]) for x in names.index]

    def _close_by_structure(self, names: "pd.Series[str]") -> Any:
        """Returns the label of the close or the return, inferred from the numbers, or None.

        This works where the columns are one asset's OHLC bars, or its prices and its returns.
        """
        if not 1 < len(names) <= _MOST_FIELDS:
            return None
        numbers = self.sample(list(names.index))
        found = np.flatnonzero(~np.isnan(numbers).all(axis=0))
        numbers, labels = numbers[:, found], names.index[found]
        if len(labels) == 2 and len(numbers) > 2:
            for price in (0, 1):
                if structure.returns_among(numbers[:, price], numbers[:, [1 - price]]):
                    return labels[1 - price if self._kind == "returns" else price]
        if self._kind == "returns":
            return None
        if bars := structure.bars_in(numbers):
            close = structure.close_in(numbers, bars)
            return None if close is None else labels[close]
        if len(labels) > 3 and (numbers[:, :4] == numbers[:, :1]).all() and len(labels) < 7:
            return labels[3]  # bars of one price a day
        return None

    def _field(self, close: Column, names: Sequence[str]) -> Array | None:
        """Returns each line's number in the asset's first field among `names`, or None."""
        found = [x.label for x in self.columns if x.asset == close.asset and x.field in names]
        return parse_numbers(self._table.body[found[:1]])[:, 0] if found else None

    def returns_beside(self, close: Column) -> dict[str, Any]:
        """Returns each line's "return" as a fraction, and its "rounding", if a field has them."""
        fields = [x for x in self.columns if x.asset == close.asset and x.field not in _NO_RETURNS]
        crsp_returns = (
            self._field(close, words.FRACTIONS) if close.field in words.MIDPOINTS else None
        )
        if crsp_returns is not None:
            return {
                "return": np.where(crsp_returns >= -1, crsp_returns, np.nan)
            }  # below -1 means missing
        if not fields or close.field in words.ADJUSTED:
            return {}
        numbers = self.sample([x.label for x in (close, *fields)])
        if not (found := structure.returns_among(numbers[:, 0], numbers[:, 1:])):
            return {}
        returns = parse_numbers(self._table.body[[fields[found[0]].label]])[:, 0]
        rounding = found[1] * structure.rounding_of(returns)
        return {"return": np.where(returns > -99, returns * found[1], np.nan), "rounding": rounding}

    def delisting_returns(self, close: Column) -> dict[str, Any]:
        """Returns CRSP's delisting returns, which compound with the line's own return."""
        last = self._field(close, ["dlret"])
        return {} if last is None else {"delisting": np.where(last >= -1, last, np.nan)}

    def texts_of(self, close: Column) -> "pd.Series[str]":
        """Returns the column's cells, emptied where a bar of zeros marks a day without trading."""
        body, labels = self._table.body, [x.label for x in self.columns if x.asset == close.asset]
        texts: pd.Series[str] = body[close.label]
        is_bar = len(labels) > 3 and self._kind == "prices"
        if is_bar and (is_zero := texts.str.fullmatch(r"0[.,]?0*")).any():
            zeros = body.loc[is_zero, labels]
            idle = (parse_numbers(zeros) == 0).sum(axis=1) > 3
            texts = texts.mask(texts.index.isin(zeros.index[idle]), "")
        return texts.str.lstrip("-") if close.field in words.MIDPOINTS else texts


def records_of(
    table: Table, name: str, column: str | None, kind: str, finds_bars: bool
) -> pd.DataFrame:
    """Returns a row for each value: its "line", "asset" and "text", and any "return" beside it.

    `name` is the asset of a file that holds one and does not name it. `kind` is "prices",
    "features" or "returns".
    """
    has_notes = table.head.map(word).isin(words.NOTES).any().drop(table.label)
    notes = [x for x in has_notes.index[has_notes] if not is_a_number(table.body[x]).any()]
    table = table._replace(head=table.head.drop(columns=notes), body=table.body.drop(columns=notes))
    layout, parts = _Layout(table, name, kind, column is not None, finds_bars), []
    try:
        best = _best_columns(
            layout.columns, table.body, [words.field_of(str(column))] if column else layout.wanted
        )
    except ValueError as error:
        raise ValueError(f"line {table.header or table.body.index[0]}: {error}") from None
    for each in best:
        asset = each.asset if layout.assets is None else layout.assets
        part: dict[str, Any] = {
            "line": table.body.index,
            "asset": asset,
            "text": layout.texts_of(each),
        }
        part |= {"return": np.nan, "rounding": 0.0, "delisting": np.nan}
        if not column and kind != "features":
            part |= layout.delisting_returns(each)
            part |= layout.returns_beside(each) if kind == "prices" else {}
        parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True)
