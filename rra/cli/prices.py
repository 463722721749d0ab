"""The options that say where prices come from."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class Reading:
    returns: bool = False
    """The files hold returns, and not prices."""
    unit: Literal["fraction", "percent"] | None = None
    """The unit of the returns, if their magnitudes are ambiguous."""
    features: tuple[Path, ...] = ()
    """Files of further series for the agents to see, such as VIX."""
    column: str | None = None
    """The field that holds the prices. By default the adjusted close, or else the close."""
    sheet: str | None = None
    """The sheet that holds the prices, if several sheets of a workbook have dates."""
    date_order: Literal["day first", "month first", "year first"] | None = None
    """The order of day, month and year, if the dates are ambiguous."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if the numbers are ambiguous."""
    encoding: str | None = None
    """The encoding of text that is neither Unicode nor Windows-1252, such as cp1251."""
    allow: tuple[Literal["bars", "returns", "stale"], ...] = ()
    """The data checks to skip, if real prices are mistaken for bars, returns or stale ones."""
    allow_jumps: tuple[str, ...] = ()
    """The assets whose halvings, doublings and larger moves are real."""

    def series(self, files: Sequence[Path]) -> Any:
        """Reads files of features or cash rates, with the same conventions as the prices."""
        from rra.finance import read_features

        return read_features(
            files, date_order=self.date_order, decimal=self.decimal, encoding=self.encoding
        )


@dataclass(frozen=True)
class Tickers:
    tickers: tuple[str, ...] = ()
    """The assets to download and trade, such as SPY TLT GLD."""
    feature_tickers: tuple[str, ...] = ()
    """Series for the agents to observe but not trade, such as ^VIX."""
    start: str | None = None
    """The first date to download. By default, as far back as there are prices."""
    end: str | None = None
    """The last date to download. By default the latest trading day that is over."""
    currency: str | None = None
    """The currency to convert the prices into, such as USD."""


def tables_from(
    files: Sequence[Path], reading: Reading, yahoo: Tickers, snapshots: Path | None
) -> tuple[Any, Any]:
    """Returns the prices, and the features or None. Downloads are kept in `snapshots`, if given."""
    import pandas as pd

    from rra.finance import download_prices, read_prices, read_returns
    from rra.finance.prices.returns import compounded

    def downloaded(tickers: Sequence[str], currency: str | None) -> list[pd.DataFrame]:
        if not tickers:
            return []
        request = " ".join(tickers), yahoo.start, yahoo.end
        converted = (
            f"-{currency}" if currency and currency.isalpha() and currency != "local" else ""
        )
        name = f"yahoo-{hashlib.sha256(repr(request).encode()).hexdigest()[:8]}{converted}.csv"
        snapshot = snapshots and snapshots / name
        if snapshot and snapshot.exists():
            print(f"Reading the kept {snapshot}: delete it to download again.", file=sys.stderr)
        return [download_prices(*request, currency=currency, snapshot=snapshot)]

    if not files and not yahoo.tickers:
        raise ValueError("give files of prices, or --tickers")
    if (yahoo.start or yahoo.end) and not (yahoo.tickers or yahoo.feature_tickers):
        raise ValueError("--start and --end are for --tickers; files are read whole")
    options = {
        name: getattr(reading, name)
        for name in ("column", "sheet", "date_order", "decimal", "encoding")
    }
    if reading.unit and not reading.returns:
        raise ValueError("--unit is for --returns")
    if reading.returns:
        prices = [compounded(read_returns(files, unit=reading.unit, **options))]
    else:
        prices = [read_prices(files, allow=reading.allow, **options)] if files else []
    features = [reading.series(reading.features)] if reading.features else []
    prices += downloaded(yahoo.tickers, yahoo.currency)
    features += downloaded(yahoo.feature_tickers, "local")
    joined = [pd.concat(x, axis=1, sort=True) if x else None for x in (prices, features)]
    return joined[0], joined[1]
