"""Faults that users of backtesters report, each with its right result."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rra.finance import Backtest, backtest, read_prices
from rra.finance.metrics import formatted, metrics_of
from rra_envs.markets.market import Market, periods_per_year
from rra_envs.markets.terms import TradingTerms
from tests.finance.tables import earning, filled, small, table, trending

R = [0.02, -0.01, 0.03, -0.02]


def test_gaps_are_not_filled_from_the_future():
    market = Market(np.array([[np.nan, 10, np.nan, 14]]).T, TradingTerms())
    assert market.listed[:, 0].tolist() == [False, True, True, True]
    assert_array_equal(market.filled[:, 0], [np.nan, 10, 10, 14])


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("objective", ["sharpe()", "growth() - 2*max_drawdown()"])
def test_no_weight_looks_ahead(objective, lag):
    """With a lag, an order does not even depend on the close that fills it."""
    prices, other, day = trending(), trending(seed=1), 700
    options = {"lag": lag, "rebalance": 1, "baselines": "classical", "volatility_target": 0.05}
    changed, features = prices.copy(), other[["A"]]
    changed.iloc[day + 1 - lag :] *= (other / other.iloc[day - lag - 1]).iloc[day + 1 - lag :]
    changed_features = features * np.where(np.arange(len(prices)) > day - lag, 3, 1)[:, None]
    before = small(prices, objective, features=features, **options)
    after = small(changed, objective, features=changed_features, **options)
    assert before.folds["trust"].iloc[-1] > 0
    for name in before.records.keys() - {"buy and hold"}:
        old, new = (x.records[name].weights[: prices.index[day]] for x in (before, after))
        assert_allclose(old, new, atol=1e-12)
    assert not np.allclose(*(x.weights.loc[prices.index[day + 1]] for x in (before, after)))


def test_cash_does_not_win_on_sharpe():
    prices = trending()[["A"]].to_numpy()
    little, whole = (
        metrics_of(filled(prices, [[share]] * len(prices), cash_rate=0.05), 252)
        for share in (0.01, 1)
    )
    assert (little["sharpe"], little["sortino"]) == pytest.approx(
        (whole["sharpe"], whole["sortino"])
    )
    assert little["annual_return"] == pytest.approx(0.05, abs=0.01)


def test_a_delisted_asset_is_sold_at_its_last_price_a_fortnight_later():
    prices = trending()
    prices.iloc[600:, 1] = prices.iloc[:520, 2] = np.nan
    result, last = small(prices, cost_bps=10), prices.index[599]
    closed = prices.index[610]
    ((*found, later),) = result.delistings.to_numpy()
    assert (found, np.isnan(later)) == (["B", last, prices["B"][last], closed, 0], True)
    assert f"B after {last:%Y-%m-%d}" in repr(result)
    for record in result.records.values():
        assert not record.weights["B"][closed:].any()
        assert not record.weights["C"][: prices.index[520]].any()
        gains = record.weights.to_numpy() * prices.pct_change().fillna(0).loc[record.returns.index]
        assert_allclose(record.returns, (1 - record.periods["cost"]) * (1 + gains.sum(axis=1)) - 1)
    equal = result.records["equal weights"]
    assert equal.trades["B"][closed] == pytest.approx(-equal.weights["B"][last], 0.1)
    assert_allclose(equal.weights.iloc[-1], [1 / 3, 0, 1 / 3, 1 / 3], atol=0.02)


def test_weights_drift():
    record = filled([[1, 1], [1.2, 1], [1.2, 1]], [[0.5, 0.5]] * 2, cost_bps=10)
    assert_allclose(record.periods.iloc[1][["turnover", "cost"]], [1 / 11, 9.09e-5], 1e-3)


def test_holdings_carry_across_folds():
    result = small(trending(), folds=5, steps=0)
    assert result.records["agent"].periods["turnover"].iloc[1:].max() < 0.1


def test_fees_do_not_overdraw_cash():
    assert 1000 * filled([1, 1], [[1]], cost_bps=100).trades.iloc[0, 0] == pytest.approx(990.099)


def test_the_first_loss_counts():
    assert metrics_of(earning([-0.2, 0.05, -0.1]), 252)["max_drawdown"] == pytest.approx(0.244)


@pytest.mark.parametrize(("rate", "right"), [(0, 3.3343), (0.05, 3.2052)])
def test_a_cash_rate_is_yearly(rate, right):
    assert metrics_of(earning(R, cash_rate=rate), 252)["sharpe"] == pytest.approx(right, abs=1e-4)


def test_sortino_counts_every_period():
    assert metrics_of(earning(R), 1)["sortino"] == pytest.approx(0.44721, abs=1e-5)


def test_constant_returns_have_no_ratio():
    metrics = metrics_of(earning([0.002] * 30), 252)
    assert {formatted(x, metrics[x]) for x in ("sharpe", "sortino", "calmar")} == {"undefined"}


@pytest.mark.parametrize(("freq", "year"), [("B", 261), ("D", 365), ("W", 52), ("ME", 12)])
def test_each_frequency_annualises_rightly(freq, year):
    dates = pd.date_range("2019-12-31", "2023-12-31", freq=freq, name="Date")
    prices = pd.Series(100 * 1.1 ** ((dates - dates[0]).days / 365.25), dates, name="A")
    result = small(prices, steps=0, folds=1, cost_bps=0, validation_years=1, min_exposure=1)
    assert result.periods_per_year == year
    assert result.metrics["annual_return"] == pytest.approx(0.1, abs=7e-4)


def test_an_exchanges_calendar_has_252_days():
    from skfolio.datasets import load_sp500_index

    assert periods_per_year(load_sp500_index().index.to_numpy()) == 252


def test_the_adjusted_close_counts(tmp_path):
    (tmp_path / "A.csv").write_text("Date,Close,Adj Close\n2024-03-13,100,98\n2024-03-14,98,98\n")
    assert read_prices(tmp_path / "A.csv").pct_change().iloc[1, 0] == 0


@pytest.mark.parametrize("moves", [[500, 5.02, 503], [500, 252, 250], [5, 15, 15]])
def test_pence_and_splits_are_named_before_any_training(moves):
    with pytest.raises(ValueError, match=rf"B from {moves[0]} to {moves[1]} on 2020-01-02.*allow"):
        backtest(table(np.transpose([[1, 1, 1], moves])), steps=10**12)


def test_a_real_jump_can_be_allowed_and_is_noted():
    prices = trending()
    prices.iloc[300:, 0] /= 4
    assert "A from" in small(prices, steps=0, allow_jumps=["A"]).notes[0]
    with pytest.raises(ValueError, match="A from"):
        small(prices, allow_jumps=["B"])


def test_a_run_keeps_its_snapshot_and_hash(tmp_path):
    prices = trending()
    result = small(prices, steps=0)
    prices.iloc[5, 0] += 1e-9
    result.save(tmp_path)
    kept = Backtest.load(tmp_path).inputs
    assert_array_equal(kept.prices, trending())
    assert kept.hash == result.inputs.hash != small(prices, steps=0).inputs.hash
    assert kept.hash in (tmp_path / "report.html").read_text()
