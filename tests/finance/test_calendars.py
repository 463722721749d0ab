"""Assets whose prices come on different days."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from rra.finance import synthetic_prices
from tests.finance.tables import small

PRICES = synthetic_prices(4, 8, planted=False)


def untrained(prices, **options):
    return small(prices, steps=0, folds=1, **options)


@pytest.mark.parametrize("rules", [("W-FRI", "W-SUN"), ("ME", "BME"), ("B", "BME")])
def test_each_is_held_and_none_is_churned(rules):
    halves = (
        PRICES.iloc[:, x : x + 2].resample(y).last() for x, y in zip((0, 2), rules, strict=True)
    )
    result = untrained(pd.concat(halves, axis=1, sort=True))
    assert np.allclose(result.weights.mean(), 0.25, atol=0.02)
    assert result.metrics["turnover"] < 2


def test_yearly_figures_survive_a_change_of_calendar():
    dates = pd.date_range("2000", "2012")
    steady = pd.Series(1.1 ** ((dates - dates[0]).days / 365.25), dates)
    prices = pd.DataFrame({"stock": steady[dates.day_of_week < 5], "coin": steady["2008":]})
    result = untrained(prices, cost_bps=0, cash_rate=0.05)
    assert result.metrics["annual_return"] == pytest.approx(0.1, abs=0.002)
    yearly = (1 + result.records["agent"].periods["cash"]).resample("YE").prod()["2007":"2011"]
    assert np.allclose(yearly, 1.05, atol=5e-4)


def test_a_long_halt_misleads_no_baseline():
    prices = PRICES.copy()
    prices.iloc[50:990, 0] = prices.iloc[900:1500, 3] = np.nan
    records = untrained(prices, baselines="classical").records
    assert records["buy and hold"].trades.any(axis=1).sum() == 1
    assert records["minimum variance"].weights["A1"].max() == 0


def test_the_cap_holds_for_all_after_a_delisting():
    prices = PRICES.copy()
    prices.iloc[1200:, :2] = np.nan
    records = untrained(prices, baselines=["minimum variance"], max_weight=0.3).records
    assert all(0.29 < x.weights.max(axis=None) < 0.35 for x in records.values())


@pytest.mark.parametrize("rule", ["W", "ME"])
@pytest.mark.parametrize("split", [1 / 2, 1 / 3, 5])
@pytest.mark.parametrize("row", [20, 33, 51])
def test_a_split_is_refused_at_any_frequency(rule, split, row):
    prices = PRICES.resample(rule).last()
    prices.iloc[row:, 0] *= split
    with pytest.raises(ValueError, match=r"unadjusted split.*A1 from"):
        untrained(prices)
    assert "A1 from" in untrained(prices, allow_jumps=["A1"]).notes[0]


def test_exchanges_in_other_time_zones_share_their_days():
    zones = {"A1": "America/New_York", "A2": "Asia/Tokyo", "A3": "Pacific/Auckland", "A4": "CET"}
    joined = pd.concat([PRICES[x].tz_localize(y) for x, y in zones.items()], axis=1, sort=True)
    assert_frame_equal(
        untrained(joined).inputs.prices, PRICES, check_freq=False, check_index_type=False
    )


def test_joined_time_zones_that_were_filled_forwards():
    zones = {"A1": "America/New_York", "A2": "Asia/Tokyo"}
    joined = pd.concat([PRICES[x].tz_localize(y) for x, y in zones.items()], axis=1, sort=True)
    assert np.array_equal(untrained(joined.ffill()).inputs.prices, PRICES[list(zones)])


def test_new_yorks_closes_by_tokyos_clock():
    closes = PRICES.shift(freq="16h").tz_localize("America/New_York").tz_convert("Asia/Tokyo")
    assert untrained(closes).inputs.prices.index.equals(PRICES.index)


def test_an_exchange_that_trades_on_sundays_keeps_its_days():
    riyadh = PRICES.shift(freq="-1D")
    found = untrained(riyadh.shift(freq="15h").tz_localize("Asia/Riyadh")).inputs.prices
    assert found.index.equals(riyadh.index)


def test_a_live_row_takes_the_place_of_its_days():
    live = PRICES.tail(1).shift(freq="15h") * 1.01
    found = untrained(pd.concat([PRICES, live])).inputs.prices
    assert (found.index.equals(PRICES.index), found.iloc[-1, 0]) == (True, live.iloc[0, 0])


def test_hourly_prices_stay_hourly_and_see_a_days_feature_when_it_is_over():
    hours = pd.date_range("2020-01-01", periods=len(PRICES), freq="h", unit="s")
    days = pd.Series(np.arange(99.0), pd.date_range("2019-12-31", periods=99))
    inputs = untrained(PRICES.set_axis(hours), features=days, rebalance=2).inputs
    assert inputs.prices.index.equals(hours)
    assert inputs.features.iloc[[0, 23, 24], 0].tolist() == [0, 0, 1]
