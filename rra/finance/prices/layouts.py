"""Finds the table in a grid, and in it each asset's closing prices."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rra.finance.prices.cells import OPENING_LINES
from rra.finance.prices.dates import is_a_count, looks_like_a_date
from rra.finance.prices.numbers import Array, is_a_number

_ADJUSTED = ["adjclose", "adjustedclose", "closeadj", "adjusted", "adjprice", "adjustedprice"]
_CLOSES = ["close", "closelast", "closeprice", "closingprice", "pxlast", "lastprice", "schlusskurs"]
_CLOSES += ["zuletzt", "clôture", "dernier", "cierre", "último"]
_ALSO_TICKERS = ["price", "last", "nav", "value", "prc"]
_PRICES = [*_ADJUSTED, *_CLOSES, *_ALSO_TICKERS]  # the best first
_BESIDES = {"open", "high", "low", "volume", "vol", "change", "dividends"}
_NOTES = {"comment", "comments", "currency", "notes", "remarks", "source", "weekday"}
_NOTES |= {"bemerkung", "bemerkungen", "kommentar", "währung", "quelle", "wochentag"}
_NOTES |= {"commentaire", "remarques", "devise", "comentarios", "notas", "moneda"}
_ASSETS = ["ticker", "symbol", "isin", "asset", "instrument", "security", "code", "permno", "name"]
_DATES = {
    "date",
    "dates",
    "datum",
    "fecha",
    "data",
    "day",
    "time",
    "timestamp",
    "datetime",
    "month",
}


class Column(NamedTuple):
    label: Any
    asset: str
    field: str


def _word(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()


def _has_a_number(lines: pd.DataFrame) -> Array:
    cells = pd.Series(lines.to_numpy().ravel(), dtype=str)
    return np.asarray(is_a_number(cells).reshape(lines.shape).any(axis=1))


def _date_column(opening: pd.DataFrame) -> tuple[int, "pd.Series[bool]"]:
    """Its label, and which of the opening lines have a date in it."""
    dated, named = opening.map(looks_like_a_date), opening.map(_word).isin(_DATES).any()
    dated.loc[:, named] |= opening.loc[:, named].map(is_a_count)
    if not dated.any(axis=None):
        raise ValueError("it holds no column of dates, and so no prices")
    counts = dated.sum()
    candidates = counts >= counts.max() / 2
    label = int((candidates & named if (candidates & named).any() else candidates).idxmax())
    if counts.max() == 1 and dated.sum(axis=1).max() > 2:
        raise ValueError("its dates run along a line: they must run down a column")
    return label, dated[label]


def _split(cells: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """The lines down to the header's last, those of the table, and the label of the dates."""
    opening = cells.head(OPENING_LINES)
    label, dated = _date_column(opening)
    named = opening.index[opening[label].map(_word).isin(_DATES)]
    priced = _has_a_number(opening.drop(columns=label))
    first = (dated & priced if (dated & priced).any() else dated).idxmax()
    above = (
        named[named < first]
        if (named < first).any()
        else opening.index[(opening.index < first) & ~dated]
    )
    if not len(above):
        raise ValueError(f"line {first} has prices, with no header above it to name them")
    head, body = cells.loc[: above[-1]], cells.loc[above[-1] + 1 :]
    # A line of units, a note or the header again is dropped. A bad date beside a number is not.
    odd = body[~body[label].str.contains(r"\d") | (body != "").sum(axis=1).eq(1)]
    priced = _has_a_number(odd.drop(columns=label))
    return head, body.drop(index=odd.index[~priced | odd.eq(head.iloc[-1]).all(axis=1)]), label


def _two_levels(head: pd.DataFrame, label: int) -> list[Column] | None:
    """A line of fields and one of tickers, in either order, as yfinance writes them."""
    values = head.drop(columns=label)
    lines = values.index[(values != "").any(axis=1)][-2:]
    if len(lines) < 2:
        return None
    for fields, tickers in (lines, lines[::-1]):
        words, names = (
            values.loc[x].replace("", np.nan).ffill().fillna("") for x in (fields, tickers)
        )
        is_marked = _word(str(head.loc[tickers, label])) in _ASSETS or words.duplicated().any()
        if words.map(_word).isin(_PRICES).any() and is_marked and names.iloc[0]:
            return [Column(x, names[x], _word(words[x])) for x in values.columns]
    return None


def _joined_names(names: "pd.Series[str]") -> list[Column] | None:
    """Such as AAA.Close, or Volume_AAA."""
    field = r"(?P<field>(?:adj(?:usted)?[ ._]?)?close|adjusted|open|high|low|volume)"
    for form in (rf"(?P<asset>.+?)[ ._-]+{field}", rf"{field}[ ._-]+(?P<asset>.+)"):
        found = [re.fullmatch(form, name, re.IGNORECASE) for name in names]
        if all(found) and not names.map(_word).isin(_PRICES).any():
            return [
                Column(x, y["asset"], _word(y["field"]))
                for x, y in zip(names.index, found, strict=True)
                if y
            ]
    return None


def _are_fields(words: "pd.Series[str]") -> bool:
    """Of one asset, and not the names of several: LOW and OPEN are tickers too."""
    besides, prices = words.isin(_BESIDES).sum(), words[words.isin(_PRICES)]
    is_sure = not prices.isin(_ALSO_TICKERS).all() or len(prices) == len(words)
    return bool(is_sure or (besides and len(prices)) or besides > 2)


def _ticker_column(names: "pd.Series[str]", body: pd.DataFrame) -> Any:
    """Where the table has a line for each asset and date."""
    words = names.map(_word)
    for label in (x for word in _ASSETS for x in words.index[words == word]):
        if words.isin(_PRICES).any() or not is_a_number(body[label]).any():
            return label
    return None


def _headings(head: pd.DataFrame, body: pd.DataFrame, label: int) -> "pd.Series[str]":
    """Of the columns but the dates'. One with no heading before those is a row number."""
    names = pd.Series(head.iloc[-1]).drop(label)
    for each in names.index[(names == "") & (names.index > label)]:
        for line, text in body[each][body[each] != ""][:1].items():
            raise ValueError(f"line {line}: {text!r} is under no heading of line {head.index[-1]}")
    return names[names != ""]


def _best(columns: list[Column], body: pd.DataFrame, wanted: Sequence[str]) -> list[Column]:
    """For each asset, the first of the `wanted` fields that is not empty."""
    for (asset, field), count in Counter(x[1:] for x in columns).items():
        if count > 1 and field in wanted:
            raise ValueError(f"{count} columns hold the prices of {asset}")
    filled, best = (body != "").any(), dict[str, Column]()
    ranked = (x for x in columns if x.field in wanted)
    for each in sorted(ranked, key=lambda x: (not filled[x.label], wanted.index(x.field))):
        best.setdefault(each.asset, each)
    for asset in (x.asset for x in columns if x.asset not in best):
        fields = [x.field for x in columns if x.asset == asset]
        sought = "close" if wanted is _PRICES else wanted[0]
        raise ValueError(f"{asset} has no {sought} among {fields}: choose one with column=")
    if not best:
        raise ValueError("there is no column of prices")
    return [best[asset] for asset in dict.fromkeys(x.asset for x in columns)]


def records_of(
    cells: pd.DataFrame, name: str, column: str | None
) -> tuple["pd.Series[str]", pd.DataFrame]:
    """The text of each line's date; and a line, an asset and a text for each price.

    `name` is the asset's, where the file has one and does not say which.
    """
    head, body, label = _split(cells)
    if body.empty:
        raise ValueError("it holds no prices")
    notes = head.columns[head.map(_word).isin(_NOTES).any()].drop([label], errors="ignore").tolist()
    notes = [x for x in notes if not is_a_number(body[x]).any()]
    cells, head, body = (each.drop(columns=notes) for each in (cells, head, body))
    key, columns = None, _two_levels(cells.loc[: body.index[0] - 1], label)
    if not columns:
        names = _headings(head, body, label)
        key = _ticker_column(names, body)
        names = names[names.index != key]
        words, columns = names.map(_word), _joined_names(names)
        if not columns and (column or _are_fields(words) or (key is not None and len(names) > 1)):
            columns = [Column(x, name, words[x]) for x in names.index]
        columns = columns or [Column(x, names[x], "close") for x in names.index]
    try:
        best = _best(columns, body, _PRICES if column is None else [_word(column)])
    except ValueError as error:
        raise ValueError(f"line {head.index[-1]}: {error}") from None
    if key is not None and (body[key] == "").any():
        raise ValueError(f"line {(body[key] == '').idxmax()}: the ticker is missing")
    parts = (
        {"line": body.index, "asset": x.asset if key is None else body[key], "text": body[x.label]}
        for x in best
    )
    return body[label], pd.concat(map(pd.DataFrame, parts), ignore_index=True)
