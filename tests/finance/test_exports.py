"""Files as data vendors, terminals and other countries' sites write them."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from rra.finance import read_prices, read_returns
from rra.finance.prices import cells
from tests.finance.tables import trending
from tests.finance.test_fairness import bars
from tests.finance.test_reading import FOLDER, read  # noqa: F401

# ruff: noqa: F811

MORE, NAN = FOLDER / "more", np.nan
MARCH, MONTHS = (
    ["2023-03-13", "2023-03-14", "2023-03-15"],
    ["2023-01-31", "2023-02-28", "2023-03-31"],
)
RIGHT = {  # the first dates, and each asset's prices on them
    "fields-in-italian.csv": (MARCH, [[7.15, 7.2, 7.09]]),
    "fields-in-chinese.csv": (MARCH, [[51.7, 52.3, 51.4]]),
    "evening-open.csv": (["2023-06-09", "2023-06-12", "2023-06-13"], [[2.53, 2.56, 2.52]]),
    "split-beside-returns.csv": (
        [*MARCH, "2023-03-16"],
        [80 * np.cumprod([1, 1.01, 0.99, 1.020002])],
    ),
    "ticker-case.csv": (MARCH, [[10, 10.2, 10.1], [20, 20.4, 20.2]]),
    "yyyymm.csv": (MONTHS, [[10.5, 10.9, 11.2], [20.1, 19.8, 20.4]]),
    "year-and-month.csv": (MONTHS, [[210.5, 214.2, 209.8]]),
    "unix-1965.csv": (["1965-03-01", "1965-03-02", "1965-03-03"], [[40.1, 40.3, 40.2]]),
    "no-header.csv": (MARCH, [[2.525, 2.52, 2.499]]),
    "crsp-new-names.csv": (MARCH[:2], [[30.1, 30.4]]),
    "terminal-export.xlsx": (MARCH, [[30.1, 30.4, 30.2], [71.2, 70.8, 71.9]]),
    "suspended-day-gbk.csv": (MARCH, [[51.7, NAN, 51.4]]),
}


@pytest.mark.parametrize("name", RIGHT)
def test_each_export_plain_and_compressed(name, tmp_path):
    (dates, prices), options = RIGHT[name], {"encoding": "gbk"} if "gbk" in name else {}
    found = read_prices(MORE / name, **options)
    assert found.index[: len(dates)].equals(pd.DatetimeIndex(dates))
    assert_allclose(found[: len(dates)].T, prices, 1e-6)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress((MORE / name).read_bytes()))
    with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
        archive.write(MORE / name, name)
    for packed in tmp_path.iterdir():
        assert_frame_equal(read_prices(packed, **options), found)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("terminal-unrefreshed.xlsx", r"line 7 holds #NAME\?"),
        ("suspended-day-gbk.csv", "encoding="),
        ("percent-returns.csv", "look like returns.*read_returns"),
    ],
)
def test_a_refusal_names_the_true_cause(name, message):
    with pytest.raises(ValueError, match=message):
        read_prices(MORE / name)


def test_a_file_that_unpacks_past_the_limit_or_is_cut_short(tmp_path, monkeypatch):
    packed = gzip.compress(b"Date,A\n" + b"2024-01-02,1\n" * 1000)
    (tmp_path / "cut.csv.gz").write_bytes(packed[:-9])
    with pytest.raises(ValueError, match=r"cut\.csv\.gz: it is damaged"):
        read_prices(tmp_path / "cut.csv.gz")
    (tmp_path / "a.csv.gz").write_bytes(packed)
    monkeypatch.setattr(cells, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacked"):
        read_prices(tmp_path / "a.csv.gz")


CLOSE = trending(60)["A"].round(2)


@pytest.mark.parametrize("seed", range(12))
def test_bars_in_any_language_order_and_layout(read, seed):
    random, table = np.random.default_rng(seed), bars(CLOSE, seed).round(2)
    table["v"], table["t"] = random.integers(1e4, 1e6, 60), "x"
    table = table[random.permutation(table.columns)]
    table.columns = random.permutation(["Otwarcie", "Abertura", "始値", "Макс", "Koers", "Kurssi"])
    if seed % 2:
        table = pd.concat({"P": table, "Q": table}, names=["Papel"]).swaplevel().sort_index()
    text = table[:: random.choice([1, -1])].to_csv(sep=";", decimal=",").replace("Date", "Päivä")
    assert_allclose(read(text).T, [CLOSE] * (1 + seed % 2))


def test_bars_beside_an_unknown_adjusted_close_are_not_guessed(read):
    text = bars(CLOSE).assign(a=0.8 * CLOSE).to_csv()
    with pytest.raises(ValueError, match=r"one asset's bars.*column="):
        read(text)
    assert_allclose(read(text, column="a").T, [0.8 * CLOSE])
    assert read(text, allow="bars").shape == (60, 5)


@pytest.mark.parametrize(("scale", "form"), [(1, "{:.6f}"), (100, "{:.4f}"), (100, "{:.4f}%")])
@pytest.mark.parametrize("heading", ["Close", "Kurs"])
def test_returns_win_over_the_prices_beside_them(read, scale, form, heading):
    raw = CLOSE.where(CLOSE.index < CLOSE.index[30], CLOSE / 2)
    table = pd.DataFrame({heading: raw, "Rendite": (scale * CLOSE.pct_change()).map(form.format)})
    assert_allclose(read(table[1:].to_csv()).T, [CLOSE[1:]], 1e-5)


@pytest.mark.parametrize(
    "other",
    [
        lambda x: x.diff(),
        lambda x: x.pct_change().shift(-1),
        lambda x: 1 + x.pct_change(),
        lambda x: np.log(x).diff(),
        lambda x: (100 * x.pct_change()).round(1),
        lambda x: x.pct_change() + np.random.default_rng(0).normal(0, 0.001, len(x)),
    ],
    ids=["points", "the next day's", "gross", "logarithmic", "rounded", "a benchmark's"],
)
def test_other_changes_leave_the_prices_alone(read, other):
    rate = CLOSE / 95
    assert_allclose(read(pd.DataFrame({"Close": rate, "ret": other(rate)}).to_csv()).T, [rate])


@pytest.mark.parametrize("header", ["4. close,5. adjusted close", "Schlusskurs,Adj. Schlusskurs"])
def test_an_adjusted_close_by_another_name(read, header):
    assert read(f"Date,{header}\n2024-01-02,100,98").iloc[0].tolist() == [98]


def test_crsps_numbers_outlast_tickers_and_its_delisting_return_counts(read, tmp_path):
    found = read(
        "PERMNO,date,TICKER,PRC,RET,DLRET\n1,20230313,A,10,C,\n1,20230314,B,11,0.1,\n"
        "1,20230315,,,,-0.5\n2,20230314,A,7,-99,\n2,20230315,A,7,0,\n"
    )
    assert list(found) == ["A", "A 2"]
    assert_allclose(found.T, [[10, 11, 5.5], [NAN, 7, 7]])
    assert_allclose(read_returns(tmp_path / "file.csv")["A"], [NAN, 0.1, -0.5])


@pytest.mark.parametrize(
    "lines",
    [
        ["Jahr;Monat;Tag;A", "2024;1;2;1", "2024;1;3;2"],
        ["Day,Month,Year,A", "2,Jan,2024,1", "3,Jan,2024,2"],
        ["日付,A", "2024年1月2日,1", "2024年1月3日,2"],
        ["Jour;A", "2 janv. 2024;1", "3 janvier 2024;2"],
        ["Zaman,A", "1704153600.0,1", "1704240000.0,2"],
        ["t,A", "1704153600000000000,1", "1704240000000000000,2"],
        ["date,A", "20240102.0,1", "20240103.0,2"],
        ["Year,Month,Day,A", "2024.0,1.0,2.0,1", "2024.0,1.0,3.0,2"],
        ["# Exported: 2025-05-19", "Zaman,A", ",$", "1704153600,1", "1704240000,2"],
        ["Gold", "2024-01-02,1,1,1,1", "2024-01-03,2,2,2,2"],
        ["Dag,A", "45293,1", "45294.5,2"],
        ["Date,A", "2024-01-02,1", "2024-01-03,9", "2024-01-03 15:59,2"],
        ["Date,a,A", "2024-01-02,,1", "2024-01-03,2,"],
    ],
)
def test_ways_to_write_two_days(read, lines):
    found = read("\n".join(lines))
    assert (found.index.day.tolist(), found.to_numpy().tolist()) == ([2, 3], [[1], [2]])


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S%z", "%m/%d/%Y,%I:%M %p", "%Y%m%d,%H%M%S"])
def test_hourly_bars_stay_hourly(read, form):
    hours = pd.date_range("2024-03-13", periods=60, freq="h", tz="UTC", unit="s")
    shown = hours.tz_convert("Asia/Tokyo") if "%z" in form else hours
    lines = [f"{time:{form}},{price}" for time, price in zip(shown, CLOSE, strict=True)]
    found = read("\n".join(["Date," + "Time," * ("," in form) + "A", *lines]))
    assert (found.index.equals(hours.tz_localize(None)), found["A"].tolist()) == (True, list(CLOSE))


def test_percentages_with_a_marker_and_a_yearly_table():
    found = read_returns(MORE / "percent-returns.csv")
    assert found.index.equals(pd.DatetimeIndex(MONTHS))
    assert_allclose(100 * found.T, [[1.25, -2.1, 0.6], [NAN, 0.75, 1.05]])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Date,A\n2024-01,0.0125\n2024-02,NA\n2024-03,-0.021", {}),
        ("Date,A\n2024-01,1.25\n2024-02,-999\n2024-03,-2.1", {}),
        ("Date;A\n2024-01;1,25 %\n2024-02;-\n2024-03;(2,1%)", {}),
        ("Date,Top 10%\n2024M01,0.0125\n2024M02,-99\n2024M03,-0.021", {"unit": "fraction"}),
        ("date,ticker,prc,ret\n202401,A,5,0.0125\n202402,A,5,B\n202403,A,5,-0.021", {}),
    ],
)
def test_ways_to_write_returns(tmp_path, text, options):
    (tmp_path / "a.csv").write_text(text)
    assert_allclose(read_returns(tmp_path / "a.csv", **options).T, [[0.0125, NAN, -0.021]])


def test_of_several_tables_of_returns_the_first_is_read_and_that_is_said(tmp_path):
    text = (MORE / "percent-returns.csv").read_text()
    (tmp_path / "a.csv").write_text(text + "\nEqual weighted\n,Alpha,Beta\n202301,3,4\n")
    with pytest.warns(UserWarning, match="only the first table"):
        assert read_returns(tmp_path / "a.csv").iloc[0, 0] == 0.0125
