"""Adjusted closes from Yahoo Finance, through yfinance."""

import json
import os
import re
import time
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

FORMAT = 1
_RETRY_SECONDS = 2, 8, 30
_TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.^=&_-]*")
_MOST_YEARS = 99  # Yahoo refuses a request for over 100
_MINOR_UNITS = {"GBp": "GBP", "GBX": "GBP", "ZAc": "ZAR", "ILA": "ILS", "USX": "USD"}
_TRANSIENT = re.compile(r"status_code|internal|unavailable|timeout|timed out", re.IGNORECASE)
_SETTLING = pd.Timedelta(hours=1)  # from the end of trading until the close is final

Day = str | date | None


class DownloadError(OSError):
    """A download failed. The message names each ticker that failed, with the cause."""


def download_prices(
    tickers: str | Iterable[str],
    start: Day = None,
    end: Day = None,
    *,
    currency: str | None = None,
    snapshot: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Returns adjusted closes as `read_prices` does, in the order asked for, by exchange date.

    Args:
        start: The first date. By default, as far back as there are prices, up to 99 years.
        end: The last date, inclusive. A day counts only once its exchange has closed.
        currency: The currency to convert all prices into, such as "USD", or "local" to leave each
            in its own. By default they must share one.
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
    if currency and not re.fullmatch("[A-Z]{3}|LOCAL", currency := currency.upper()):
        raise ValueError(f'currency must be a code such as "USD", or "local", not {currency!r}')
    request |= {"currency": currency} if currency else {}
    if snapshot is not None and Path(snapshot).exists():
        return _read_snapshot(Path(snapshot), request)
    prices = _download(names, first, last, currency)
    if snapshot is not None:
        from rra.storage.files import replace_file  # which brings in torch

        contents = f"# {json.dumps(request)}\n{prices.to_csv()}".encode()
        try:
            replace_file(Path(snapshot), contents, is_ours=lambda _: False)
        except FileExistsError:  # another process has kept its reply meanwhile
            return _read_snapshot(Path(snapshot), request)
    return prices


def _read_snapshot(path: Path, request: dict[str, Any]) -> pd.DataFrame:
    plain = {name: x for name, x in request.items() if (name, x) != ("currency", "LOCAL")}
    with path.open(encoding="utf-8", errors="replace") as file:
        title = file.readline(10**6).strip()
        if title not in (f"# {json.dumps(x)}" for x in (request, plain)):
            raise FileExistsError(
                f"{path} is no snapshot of this request, since it begins {title[:200]!r}: choose "
                "another file, or open this one with read_prices"
            )
        prices = pd.read_csv(file, index_col=0, dtype=str).astype(float)  # via str, to be exact
    return prices.set_axis(pd.DatetimeIndex(prices.index).as_unit("s"))


class _Quotes(NamedTuple):
    closes: "pd.Series[float]"
    currency: str


def _download(
    names: list[str], first: str | None, last: str | None, currency: str | None
) -> pd.DataFrame:
    import yfinance

    end = min(pd.Timestamp(last or date.max), pd.Timestamp(date.today()) + pd.Timedelta(days=1))
    start = max(pd.Timestamp(first or date.min), end - pd.DateOffset(years=_MOST_YEARS))
    span, debug = (
        (f"{start:%Y-%m-%d}", f"{end + pd.Timedelta(days=1):%Y-%m-%d}"),
        yfinance.config.debug,
    )
    hidden, debug.hide_exceptions = debug.hide_exceptions, False  # else a failure is an empty table
    try:
        quotes = _all_quotes(names, *span)
        own = {name: _MINOR_UNITS.get(x.currency, x.currency) for name, x in quotes.items()}
        if not currency and len(set(own.values())) > 1:
            raise ValueError(
                f"the prices are in several currencies ({', '.join(map(' in '.join, own.items()))})"
                ': give currency="USD", or another, to convert them'
            )
        if currency in (None, "LOCAL"):
            return pd.DataFrame({name: x.closes for name, x in quotes.items()}).sort_index()
        pairs = {x: f"{x}{currency}=X" for x in own.values() if x != currency}
        rates = _all_quotes(list(pairs.values()), *span)
    finally:
        debug.hide_exceptions = hidden
    closes = {name: x.closes / 100 ** (x.currency in _MINOR_UNITS) for name, x in quotes.items()}
    for name in (x for x in names if own[x] in pairs):
        rate, week = rates[pairs[own[name]]].closes, pd.Timedelta(days=7)
        closes[name] *= rate.reindex(closes[name].index, method="ffill", tolerance=week)
    return pd.DataFrame(closes).sort_index().dropna(how="all")


def _all_quotes(names: list[str], start: str, end: str) -> dict[str, _Quotes]:
    quotes, causes = {}, []
    for name in names:
        try:
            quotes[name] = _quotes(name, start, end)
        except LookupError as error:
            causes.append(f"{name}: {error}")
    if causes:
        raise DownloadError("; ".join(causes))
    return quotes


def _permanent_cause(error: Exception) -> str | None:
    """Returns the cause of a permanent failure, or None if a retry may succeed."""
    from yfinance import exceptions

    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, exceptions.YFTzMissingError) or status == 404:
        return "Yahoo knows no such ticker"
    if isinstance(error, exceptions.YFTickerMissingError) and not _TRANSIENT.search(
        error.rationale
    ):
        return str(error.rationale)
    return None


def _quotes(name: str, start: str, end: str) -> _Quotes:
    """Downloads one ticker, with retries.

    A `LookupError` concerns this ticker alone. A `DownloadError` would affect the others too.
    """
    from yfinance import Ticker, exceptions
    from yfinance.data import YfData

    for wait in (*_RETRY_SECONDS, None):
        try:
            closes = (ticker := Ticker(name)).history(start=start, end=end, auto_adjust=True)[
                "Close"
            ]
            about = ticker.get_history_metadata()
            break
        except (OSError, ValueError, exceptions.YFException) as error:
            YfData.cache_get.cache_clear()  # which keeps a failed reply like any other
            if cause := _permanent_cause(error):
                raise LookupError(cause) from None
            if wait is None:
                cause = f"{type(error).__name__}: {error}"
                raise DownloadError(
                    f"{name}, after {len(_RETRY_SECONDS) + 1} attempts: {cause}"
                ) from error
            time.sleep(wait)
    closes = _final_closes(
        closes.dropna(), about.get("currentTradingPeriod", {}).get("regular", {})
    )
    if closes.empty:
        raise LookupError(f"Yahoo has no close from {start} to before {end}")
    return _Quotes(closes, about.get("currency") or "no known currency")


def _final_closes(closes: Any, session: dict[str, Any]) -> Any:
    """Returns the closes by date, without today's live price. They come in exchange time."""
    now, end = pd.Timestamp.now(closes.index.tz), session.get("end")
    is_over = isinstance(end, pd.Timestamp) and end.date() == now.date() and now > end + _SETTLING
    closes.index = closes.index.tz_localize(None).normalize().as_unit("s").rename("Date")
    closes = closes.groupby(level=0).last()
    return closes[closes.index < pd.Timestamp(now.date()) + pd.Timedelta(days=int(is_over))]
