"""Parses numbers that may have either decimal mark, grouped digits or a currency."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]

_MISSING = {"", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "null", "none"}
_MISSING |= {"#n/a", "#nv", "#n/d", "#n/b"}  # a spreadsheet's, in several languages
_MISSING |= {"#n/a n/a", "#n/a field not applicable"}  # a terminal's
_MISSING_RETURNS = set("abcde")  # CRSP's
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩]|[A-Z]{3}|kr\.?|zł"
_GROUPINGS = {".": "[,' ]", ",": "[.' ]"}  # by the decimal mark
_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:G\d{2,3})*G\d{3}|\d*)(?:[D]\d*)?(?:[eE][-+]?\d+)?"
_FORMS = {mark: _NUMBER.replace("G", x).replace("D", mark) for mark, x in _GROUPINGS.items()}


def _without_currency(texts: "pd.Series[str]") -> "pd.Series[str]":
    texts = texts.str.replace("[\u00a0\u202f\u2009]", " ", regex=True)
    texts = texts.str.replace("\u2019", "'").str.replace("\u2212", "-")
    return texts.str.replace(rf"^(-?)(?:{_CURRENCY}) ?| ?(?:{_CURRENCY})$|^'", r"\1", regex=True)


def _without_percent(texts: "pd.Series[str]") -> "pd.Series[str]":
    """Removes % signs, and turns an accountant's parentheses into a minus sign."""
    return texts.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(r"\s?%", "", regex=True)


def _floats(texts: "pd.Series[str]", decimal: str) -> Array:
    plain = texts.str.replace(_GROUPINGS[decimal], "", regex=True).str.replace(",", ".")
    return plain.astype(float).to_numpy()


def _fits(texts: "pd.Series[str]", marks: Iterable[str]) -> dict[str, Array]:
    """Returns, for each decimal mark, which of the texts are valid numbers with it."""
    digits = np.asarray(texts.str.contains(r"^[-+.,]*\d"))
    return {x: digits & np.asarray(texts.str.fullmatch(_FORMS[x])) for x in marks}


def parse_numbers(cells: pd.DataFrame) -> Array:
    """Parses the cells with the decimal mark that fits most of them. The others become NaN."""
    texts = _without_currency(_without_percent(pd.Series(cells.to_numpy().ravel(), dtype=str)))
    fits, numbers = _fits(texts, _FORMS), np.full(len(texts), np.nan)
    decimal = max(fits, key=lambda mark: fits[mark].sum())
    numbers[fits[decimal]] = _floats(texts[fits[decimal]], decimal)
    return numbers.reshape(cells.shape)


def is_a_number(texts: "pd.Series[str]") -> Array:
    bare = _without_currency(_without_percent(texts))
    return np.asarray(bare.str.fullmatch("|".join(_FORMS.values())) & bare.str.contains(r"\d"))


def values_of(
    records: pd.DataFrame, decimal: str | None, has_point_decimals: bool, kind: str
) -> Array:
    """Parses the column "text", with NaN for a missing value. One decimal mark must fit it all."""
    if decimal not in (None, *_FORMS):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    bare = _without_currency(
        _without_percent(records["text"]) if kind == "returns" else records["text"]
    )
    missing = _MISSING | (_MISSING_RETURNS if kind == "returns" else set())
    given = ~(records["text"].str.lower().isin(missing) | bare.str.strip().eq("-"))
    texts, prices = bare[given], np.full(len(records), np.nan)

    def place(faulty: Array) -> str:
        line, asset, text = records[given].iloc[np.argmax(faulty)][["line", "asset", "text"]]
        return f"line {line}: {text[:40]!r} for {asset}"

    fits = _fits(texts, decimal or _FORMS)
    decimal = max(fits, key=lambda mark: fits[mark].sum())
    if not fits[decimal].all():
        first = int(np.argmin(fits[decimal]))
        like = (
            f" with {decimal!r} as its decimal mark" if is_a_number(texts.iloc[[first]])[0] else ""
        )
        if texts.iloc[first].endswith("%") and kind == "prices":
            like = ": give returns to read_returns, returns= or --returns"
        raise ValueError(f"{place(~fits[decimal])} is not a number{like}")
    if len(fits) > 1 and fits[","].all() and fits["."].all():
        doubtful = np.asarray(texts.str.contains("," if has_point_decimals else "[.,]"))
        if doubtful.any():
            raise ValueError(
                f'{place(doubtful)} may have a decimal or a thousands mark: give decimal="." or ","'
            )
    prices[given] = found = _floats(texts, decimal)
    if np.isinf(found).any():
        raise ValueError(f"{place(np.isinf(found))} is not a finite number")
    return prices
