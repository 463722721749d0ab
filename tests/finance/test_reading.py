"""One table in many layouts reads the same, and a broken or doubtful one is named."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from rra.finance import read_prices
from rra.finance.prices import cells

FOLDER = Path(__file__).parent / "prices"
DAYS = pd.DatetimeIndex(["2024-03-11", "2024-03-12", "2024-03-13", "2024-03-14"], name="Date")
RIGHT = pd.DataFrame(
    {"AAA": [1200.5, 1212.25, 1190, 1230.75], "NA": [40, 41.2, 40.6, 42.1]}, DAYS.as_unit("s")
)


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8", **options):
        (tmp_path / "file.csv").write_bytes(text.encode(encoding))
        return read_prices(tmp_path / "file.csv", **options)

    return from_text


@pytest.mark.parametrize("path", sorted(FOLDER.glob("both/*")), ids=lambda x: x.name)
def test_both_assets(path):
    assert_frame_equal(read_prices(path), RIGHT)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("first/*")), ids=lambda x: x.name)
def test_one_asset_is_named_by_its_file_unless_it_says(path):
    name = "AAA" if "stooq" in path.name else path.stem
    assert_frame_equal(read_prices(path), RIGHT[["AAA"]].set_axis([name], axis=1))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("conflicting-duplicate", "line 6: NA is 43.0 on 2024-03-14, but 42.1 in line 5"),
        ("day-or-month", "line 2: '01/02/2024' may be 2024-02-01 or 2024-01-02: give date_order"),
        ("failed-download", "no prices"),
        ("negative-price", "line 5: '-42.1' for NA is not a positive price"),
        ("word-for-price", "line 5: 'halted' for AAA is not a number"),
    ],
)
def test_refusals(name, message):
    with pytest.raises(ValueError, match=f"{name}.csv: .*{re.escape(message)}"):
        read_prices(FOLDER / "refuse" / f"{name}.csv")


DATES = ["%Y/%m/%d", "%Y%m%d", "%d.%m.%y", "%m/%d/%Y %I:%M %p", "%d-%b-%y", "%B %d, %Y"]
DATES += ["%a %d %b %Y", "%Y-%m-%dT23:30:00-05:00", "%d/%m/%Y 17:30:00", "%y-%m-%d"]
NUMBERS = ["{:.2f}", "{:,.2f}", "$ {:,.2f}", "{:.2f} USD", "{:.6e}"]


@pytest.mark.parametrize("seed", range(40))
def test_any_separator_dates_numbers_and_encoding(read, seed):
    random = np.random.default_rng(seed)
    marks = str.maketrans(",.", random.choice([",.", ".,", "'.", " ,"]))
    number, table = random.choice(NUMBERS), RIGHT.iloc[:: random.choice([1, -1])]
    table = table.map(lambda x: number.format(x).translate(marks)).rename(columns={"NA": "Nestlé"})
    if random.random() < 0.5:
        table = table.rename_axis(columns="Symbol").stack().rename("CLOSE")
    separator, newline = random.choice([",", ";", "\t", "|"]), random.choice(["\n", "\r\n", "\r"])
    text = table.to_csv(sep=separator, date_format=DATES[seed % 10], lineterminator=newline)
    text = f"Prices{newline}as of{separator}2024-03-15{newline * 2}" * (seed % 3 == 0) + text
    found = read(
        text + f"{newline}Source: a broker" * (seed % 4 == 0),
        random.choice(["utf-8-sig", "utf-16"]),
    )
    assert_frame_equal(found, RIGHT.rename(columns={"NA": "Nestlé"}))


@pytest.mark.parametrize("name", ["Telefónica", "Nestlé", "Gold (€)", "Münchener Rück"])
@pytest.mark.parametrize("sign", ["€", "£"])
def test_an_export_of_a_european_excel(read, name, sign):
    lines = [f"{day}.03.2024;28.2{day},05 {sign};#NV;" for day in range(13, 30)]
    lines += [f"30.03.2024; -   {sign};4,5;Dividende"]
    found = read("\r\n".join([f"Datum;{name};B;Bemerkung", *lines]), "cp1252")
    assert (found.count().to_dict(), found.iloc[0, 0]) == ({name: 17, "B": 1}, 28213.05)


def test_another_code_page_is_given(tmp_path):
    (tmp_path / "a.csv").write_text("Date,Газпром\n2024-03-14,1.5", "cp1251")
    assert list(read_prices(tmp_path / "a.csv", encoding="cp1251")) == ["Газпром"]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
@pytest.mark.parametrize("layout", ["wide", "long", "fields", "zoned"])
def test_workbooks_and_parquet(tmp_path, suffix, layout):
    right, path = RIGHT.assign(NA=[1.234, np.nan, 2.5, 3]), tmp_path / f"prices.{suffix}"
    table = {
        "wide": right,
        "long": right.rename_axis(columns="ticker").stack().rename("price").reset_index(),
        "fields": pd.concat({"Open": right + 1, "Close": right}, axis=1, names=["Price", "Ticker"]),
        "zoned": right.tz_localize("Asia/Tokyo" if suffix == "parquet" else None),
    }[layout]
    (table.to_excel if suffix == "xlsx" else table.to_parquet)(path)
    assert_frame_equal(read_prices(path), right)


def test_a_sheet_is_chosen_only_if_it_is_the_only_one(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["words"]}).to_excel(book, sheet_name="Cover")
        RIGHT.to_excel(book, sheet_name="Stocks")
    assert_frame_equal(read_prices(path), RIGHT)
    with pd.ExcelWriter(path, mode="a") as book:
        (2 * RIGHT).to_excel(book, sheet_name="Bonds")
    with pytest.raises(ValueError, match=r"\['Stocks', 'Bonds'\] all hold dates"):
        read_prices(path)
    assert_frame_equal(read_prices(path, sheet="Bonds"), 2 * RIGHT)


def test_several_files_with_a_late_listing_a_delisting_and_a_holiday(tmp_path):
    parts = {"old": RIGHT.iloc[:2, :1], "new": RIGHT.iloc[1:3, :1], "late": RIGHT.iloc[[1, 3], 1:]}
    for name, part in parts.items():
        part.to_csv(tmp_path / name)
    present = np.array([[1, 0], [1, 1], [1, 0], [0, 1]], bool)
    assert_frame_equal(read_prices(tmp_path / name for name in parts), RIGHT.where(present))
    (2 * RIGHT).to_csv(tmp_path / "other")
    with pytest.raises(ValueError, match=r"other: line 2: AAA is 2401.0 .* in line 2 of old"):
        read_prices([tmp_path / "old", tmp_path / "other"])


@pytest.mark.parametrize(
    ("text", "options", "right"),
    [
        ("Date,Close,Adj Close\n2024-01-02,100,98", {}, {"file": 98}),
        ("Date,Close,Adj Close\n2024-01-02,100,98", {"column": "close"}, {"file": 100}),
        ("Date,LOW,OPEN,7203\n2024-01-02,1,2,3", {}, {"LOW": 1, "OPEN": 2, "7203": 3}),
        ("Date,A.Close,A.Volume,B.Close\n2024-01-02,1,0,3", {}, {"A": 1, "B": 3}),
        (",Date,A,Remarks\n0,2024-01-02,1,checked", {}, {"A": 1}),
        ("Date,A,B\n,USD,EUR\n2024-01-02,1,2\nDate,A,B", {}, {"A": 1, "B": 2}),
        ("Date,A\n45293,1.234", {}, {"A": 1.234}),
        ("timestamp,A\n1704153600000,5", {}, {"A": 5}),
        ("Date;A\n2024-01-02;1.234", {"decimal": ","}, {"A": 1234}),
        ("Date\tA\n2.1.2024\t1.234,5", {"date_order": "day first"}, {"A": 1234.5}),
        ("Date  A  B\n2024-01-02  1  2", {}, {"A": 1, "B": 2}),
    ],
)
def test_small_cases(read, text, options, right):
    assert read(text, **options).to_dict("index") == {pd.Timestamp("2024-01-02"): right}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Date;A\n2024-01-02;1.234", "line 2: '1.234' for A may have a decimal or a thousands"),
        ('Date,A\n2024-01-02,"1,234"', "give decimal="),
        ("Date;A\n2024-01-02;1.5\n2024-01-03;1,5", "line 3: '1,5' for A is not a number with '.'"),
        ("Date,A\n2024-01-02,1,234.5", "line 2: '234.5' is under no heading"),
        ("Date,A\n2024-01-02,0", "not a positive price"),
        ("Date,A\n2024-01-02,1\n\n2024-02-30,1", "line 4: '2024-02-30' is not a date"),
        ("Date,A\nsoon,1\n2024-01-02,1", "line 2: 'soon' is not a date"),
        ("Date,A\n13/01/2024,1\n01/14/2024,1", "line 3: .* not a date, read day first"),
        ("Date,A,A\n2024-01-02,1,2", "line 1: 2 columns hold the prices of A"),
        ("Date,A,B\n2024-01-02,1,", "no price of B"),
        ("Date,Open,High,Low\n2024-01-02,1,2,3", "no close among .* column="),
        ("Date,Ticker,Close\n2024-01-02,,1", "line 2: the ticker is missing"),
        ("2024-01-02,1,5\n2024-01-03,2,6", "no header.*column="),
        ("A,2024-01-02,2024-01-03,2024-01-04\nx,1,2,3", "along a line"),
        ("", "no prices"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(ValueError, match=f"file.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_CELLS"])
def test_a_file_past_the_limit_is_refused(limit, monkeypatch):
    monkeypatch.setattr(cells, limit, 10)
    with pytest.raises(ValueError, match="a price file may have 10"):
        read_prices(FOLDER / "both/clean.csv")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.xls", "a.csv"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(2000))
    with pytest.raises(ValueError, match=name):
        read_prices(tmp_path / name)
