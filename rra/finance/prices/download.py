"""Adjusted closes from Yahoo Finance, through yfinance."""

import json
import os
import re
import time
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

FORMAT = 1
_WAITS = 2, 8, 30  # seconds, before each further attempt
_TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.^=&_-]*")

Day = str | date | None


class DownloadError(OSError):
    """Names each ticker that failed, with the cause."""


def download_prices(
    tickers: str | Iterable[str],
    start: Day = None,
    end: Day = None,
    *,
    snapshot: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """As `read_prices` gives them, in the order asked for, and by each exchange's own dates.

    Args:
        start: By default, as far back as there are prices.
        end: Included. By default yesterday, since today's close may not be final.
        snapshot: A CSV file that keeps the reply. If it exists it is read instead, since Yahoo
            revises its history.
    """
    listed = tickers.replace(",", " ").split() if isinstance(tickers, str) else list(tickers)
    names = list(dict.fromkeys(str(each).strip().upper() for each in listed))
    if not names or not all(map(_TICKER.fullmatch, names)):
        raise ValueError(f"tickers must be symbols such as SPY, BRK-B or ^GSPC, not {listed}")
    first, last = (
        None if x is None else date.fromisoformat(str(x)[:10]).isoformat() for x in (start, end)
    )
    if first and last and first > last:
        raise ValueError(f"start, {first}, is after end, {last}")
    request = {"format": FORMAT, "tickers": names, "start": first, "end": last}
    if snapshot is not None and Path(snapshot).exists():
        return _read_snapshot(Path(snapshot), request)
    prices = _download(names, first, last)
    if snapshot is not None:
        from rra.storage.files import replace_file  # which brings in torch

        contents = f"# {json.dumps(request)}\n{prices.to_csv()}".encode()
        try:
            replace_file(Path(snapshot), contents, is_ours=lambda _: False)
        except FileExistsError:  # another process has kept its reply meanwhile
            return _read_snapshot(Path(snapshot), request)
    return prices


def _read_snapshot(path: Path, request: dict[str, Any]) -> pd.DataFrame:
    with path.open(encoding="utf-8", errors="replace") as file:
        if (title := file.readline(10**6).strip()) != f"# {json.dumps(request)}":
            raise FileExistsError(
                f"{path} is no snapshot of this request, since it begins {title[:200]!r}: choose "
                "another file, or open this one with read_prices"
            )
        prices = pd.read_csv(file, index_col=0, dtype=str).astype(float)  # to the last bit
    return prices.set_axis(pd.DatetimeIndex(prices.index).as_unit("s"))


def _download(names: list[str], first: str | None, last: str | None) -> pd.DataFrame:
    import yfinance

    after = pd.Timestamp(last) + pd.Timedelta(days=1) if last else pd.Timestamp(date.today())
    closes, causes, debug = {}, [], yfinance.config.debug
    hidden, debug.hide_exceptions = debug.hide_exceptions, False  # else a failure is an empty table
    try:
        for name in names:
            try:
                closes[name] = _closes(name, first or "1900-01-01", f"{after:%Y-%m-%d}")
            except LookupError as error:
                causes.append(f"{name}: {error}")
    finally:
        debug.hide_exceptions = hidden
    if causes:
        raise DownloadError("; ".join(causes))
    return pd.DataFrame(closes).sort_index()


def _closes(name: str, start: str, end: str) -> "pd.Series[float]":
    """A LookupError is this ticker's own. A DownloadError would meet the others too."""
    from yfinance import Ticker, exceptions

    for wait in (*_WAITS, None):
        try:
            closes = Ticker(name).history(start=start, end=end, auto_adjust=True)["Close"].dropna()
            break
        except exceptions.YFTzMissingError:
            raise LookupError("Yahoo knows no such ticker") from None
        except exceptions.YFTickerMissingError as error:
            raise LookupError(error.rationale) from None
        except (OSError, ValueError, exceptions.YFException) as error:
            if getattr(getattr(error, "response", None), "status_code", None) == 404:
                raise LookupError("Yahoo knows no such ticker") from None
            if wait is None:
                cause = f"{type(error).__name__}: {error}"
                raise DownloadError(f"{name}, after {len(_WAITS) + 1} attempts: {cause}") from error
            time.sleep(wait)
    if closes.empty:
        raise LookupError(f"Yahoo has no close from {start} to before {end}")
    closes.index = closes.index.tz_localize(None).normalize().as_unit("s").rename("Date")
    return closes  # type: ignore[no-any-return]
