"""Prices as they are written: with either decimal mark, grouped digits or a currency."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]

_MISSING = {"", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "null", "none"}
_MISSING |= {"#n/a", "#nv", "#n/d", "#n/b"}  # a spreadsheet's, in several languages
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩]|[A-Z]{3}|kr\.?|zł"
_GROUPINGS = {".": "[,' ]", ",": "[.' ]"}  # by the decimal mark
_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:G\d{2,3})*G\d{3}|\d*)(?:[D]\d*)?(?:[eE][-+]?\d+)?"
_FORMS = {mark: _NUMBER.replace("G", x).replace("D", mark) for mark, x in _GROUPINGS.items()}


def _bare(texts: "pd.Series[str]") -> "pd.Series[str]":
    texts = texts.str.replace("[\u00a0\u202f\u2009]", " ", regex=True)
    texts = texts.str.replace("\u2019", "'").str.replace("\u2212", "-")
    return texts.str.replace(rf"^(-?)(?:{_CURRENCY}) ?| ?(?:{_CURRENCY})$|^'", r"\1", regex=True)


def is_a_number(texts: "pd.Series[str]") -> Array:
    bare = _bare(texts)
    return np.asarray(bare.str.fullmatch("|".join(_FORMS.values())) & bare.str.contains(r"\d"))


def prices_of(
    records: pd.DataFrame, decimal: str | None, has_point_decimals: bool, signed: bool
) -> Array:
    """From the column "text", NaN where it is missing. One decimal mark must fit every line."""
    if decimal not in (None, *_FORMS):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    bare = _bare(records["text"])
    given = ~(records["text"].str.lower().isin(_MISSING) | bare.str.strip().eq("-"))
    texts, prices = bare[given], np.full(len(records), np.nan)

    def place(faulty: Array) -> str:
        line, asset, text = records[given].iloc[np.argmax(faulty)][["line", "asset", "text"]]
        return f"line {line}: {text[:40]!r} for {asset}"

    digits = np.asarray(texts.str.contains(r"^[-+.,]*\d"))
    fits = {x: digits & np.asarray(texts.str.fullmatch(_FORMS[x])) for x in decimal or _FORMS}
    decimal = max(fits, key=lambda mark: fits[mark].sum())
    if not fits[decimal].all():
        first = int(np.argmin(fits[decimal]))
        like = (
            f" with {decimal!r} as its decimal mark" if is_a_number(texts.iloc[[first]])[0] else ""
        )
        raise ValueError(f"{place(~fits[decimal])} is not a number{like}")
    if len(fits) > 1 and fits[","].all() and fits["."].all():
        doubtful = np.asarray(texts.str.contains("," if has_point_decimals else "[.,]"))
        if doubtful.any():
            raise ValueError(
                f'{place(doubtful)} may have a decimal or a thousands mark: give decimal="." or ","'
            )
    found = (
        texts.str.replace(_GROUPINGS[decimal], "", regex=True)
        .str.replace(",", ".")
        .astype(float)
        .to_numpy()
    )
    if (faulty := ~(((found > 0) | signed) & np.isfinite(found))).any():
        wanted = "a finite number" if signed else "a positive price"
        raise ValueError(f"{place(faulty)} is not {wanted}; leave a missing one empty")
    prices[given] = found
    return prices
