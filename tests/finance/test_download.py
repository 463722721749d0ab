"""yfinance itself runs, on replies in the shape of Yahoo's. No request leaves the process."""

import json

import numpy as np
import pandas as pd
import pytest
import yfinance
from curl_cffi.requests.exceptions import DNSError
from pandas.testing import assert_frame_equal
from yfinance.data import YfData
from yfinance.exceptions import YFRateLimitError

from rra.finance import DownloadError, download_prices, read_prices
from rra.finance.prices import download

LISTINGS = {  # the time zone, the hour of the open, the days of March 2024, and adjusted closes
    "NA": ("America/New_York", 9.5, [11, 12, 13, 14], [40.0, 41.2, None, 42.1]),
    "BHP.AX": ("Australia/Sydney", 10, [12, 13, 15], [0.1 + 0.2, 2.0, 3.0]),
    "VOD.L": ("Europe/London", 8, [11, 12, 13], [7000.0, 7100, 7200]),
    "GBPUSD=X": ("Europe/London", 0, [11, 13], [1.25, 1.5]),
}
CURRENCIES = {"VOD.L": "GBp"}
UNKNOWN = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
RIGHT = pd.DataFrame(
    {"NA": [40, 41.2, np.nan, 42.1], "BHP.AX": [np.nan, 0.1 + 0.2, 2, np.nan]},
    pd.date_range("2024-03-11", periods=4, name="Date", unit="s"),
)


class Reply:
    url = "https://example.invalid"

    def __init__(self, text):
        self.text, self.status_code = text, 503 if "<html>" in text else 200

    def raise_for_status(self):
        pass

    def json(self):
        return json.loads(self.text)


def chart(name, query):
    if name not in LISTINGS:
        return {"chart": {"result": None, "error": UNKNOWN}, "quoteResponse": {"result": []}}
    zone, hour, days, closes = LISTINGS[name]
    opens = [int(pd.Timestamp(2024, 3, day, tz=zone).timestamp() + 3600 * hour) for day in days]
    kept = [
        i for i, x in enumerate(opens) if query.get("period1", 0) <= x < query.get("period2", 9e9)
    ]
    raw = [closes[i] and 2 * closes[i] for i in kept]
    quote = dict.fromkeys(["open", "high", "low", "close", "volume"], raw) if kept else {}
    meta = {"instrumentType": "EQUITY", "exchangeTimezoneName": zone}
    meta["currency"] = CURRENCIES.get(name, "USD")
    indicators = {"quote": [quote], "adjclose": [{"adjclose": [closes[i] for i in kept]}]}
    result = {"meta": meta, "timestamp": [opens[i] for i in kept], "indicators": indicators}
    return {"chart": {"result": [result], "error": None}}


@pytest.fixture
def yahoo(monkeypatch, tmp_path):
    """Takes a list of failures, which come before any proper reply."""
    failures, waits = [], []

    def request(self, url, params=None, **_):
        assert params.get("period2", 0) - params.get("period1", 0) < 100 * 365 * 86_400
        failure = failures.pop() if failures else None
        if isinstance(failure, Exception):
            raise failure
        return Reply(failure or json.dumps(chart(url.rpartition("/")[2], params or {})))

    monkeypatch.setattr(YfData, "_make_request", request)
    YfData.cache_get.cache_clear()
    monkeypatch.setattr(download.time, "sleep", waits.append)
    yfinance.set_tz_cache_location(str(tmp_path))
    return failures, waits


def test_adjusted_closes_on_local_dates_up_to_and_including_the_end(yahoo):
    assert_frame_equal(download_prices("na, BHP.AX", end="2024-03-14"), RIGHT, check_freq=False)
    assert yfinance.config.debug.hide_exceptions


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (YFRateLimitError(), "Rate limited"),
        (DNSError("Could not resolve host"), "Could not resolve host"),
        ("<html>Will be right back</html>", "JSONDecodeError|DOWN"),
    ],
)
def test_a_passing_failure_is_tried_again_and_a_lasting_one_is_named(yahoo, failure, cause):
    failures, waits = yahoo
    for end in ("2024-03-14", "2024-03-15"):  # it fails on the time zone, and then on the prices
        failures += [failure] * 2
        assert len(download_prices("NA", end=end)) == 3
    assert waits == [2, 8] * 2
    failures += [failure] * 9
    with pytest.raises(DownloadError, match=f"NA, after 4 attempts: .*({cause})"):
        download_prices(["NA", "BHP.AX"])
    assert len(failures) == 5


def test_currencies_are_converted_or_refused(yahoo):
    with pytest.raises(ValueError, match=r"NA in USD, VOD\.L in GBP.*currency="):
        download_prices("NA VOD.L")
    found = download_prices("NA VOD.L", currency="usd")
    assert found["VOD.L"].dropna().tolist() == [70 * 1.25, 71 * 1.25, 72 * 1.5]
    assert found["NA"].equals(download_prices("NA VOD.L", currency="local")["NA"])


@pytest.mark.parametrize(
    ("now", "last"), [("2024-03-14 16:00", 12), ("2024-03-15 03:59", 12), ("2024-03-15 04:01", 14)]
)
@pytest.mark.parametrize("end", [None, "2024-03-14"])
def test_a_day_counts_once_it_is_over_at_its_exchange(yahoo, monkeypatch, now, last, end):
    """The first is 01:00 on the 15th in Tokyo, and noon on the 14th in New York."""
    moment = pd.Timestamp(now, tz="UTC")
    monkeypatch.setattr(pd.Timestamp, "now", classmethod(lambda _, tz=None: moment.tz_convert(tz)))
    assert download_prices("NA", "1900-01-01", end).index[-1] == pd.Timestamp(2024, 3, last)


def test_each_bad_ticker_is_named_at_once_and_nothing_is_kept(yahoo, tmp_path):
    with pytest.raises(DownloadError, match=r"NOPE: Yahoo knows no such ticker; BHP.AX: no price"):
        download_prices("NOPE NA BHP.AX", end="2024-03-11", snapshot=tmp_path / "kept.csv")
    assert yahoo[1] == []
    assert not (tmp_path / "kept.csv").exists()


def test_a_snapshot_gives_the_same_prices_without_asking(yahoo, tmp_path):
    path, request = tmp_path / "data" / "kept.csv", (["NA", "BHP.AX"], "2024-03-01", "2024-03-14")
    first = download_prices(*request, snapshot=path)
    yahoo[0].append(AssertionError("it asked again"))
    for again in (download_prices(*request, snapshot=path), read_prices(path)):
        assert_frame_equal(again, first, check_exact=True, check_freq=False)
    with pytest.raises(FileExistsError, match="no snapshot of this request"):
        download_prices("NA", snapshot=path)


@pytest.mark.parametrize(
    "arguments", [[""], ["=cmd()"], ["A", "2024-02-01", "2024-01-01"], ["A", "1/2/24"]]
)
def test_a_bad_request_is_refused(yahoo, arguments):
    with pytest.raises(ValueError, match=r"tickers must be|is after|1/2/24"):
        download_prices(*arguments)
