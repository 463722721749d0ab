import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rra
from rra.finance import backtest, synthetic_prices
from tests.finance.tables import small, table, trending


def test_it_finds_what_is_planted_and_nothing_else():
    options = {"folds": 2, "seeds": 1, "baselines": [], "workers": 1}
    planted = backtest(synthetic_prices(), **options)
    assert planted.edge.low > 0.1
    barren = backtest(synthetic_prices(planted=False), **options)
    assert "no edge" in str(barren.edge)
    assert barren.metrics["turnover"] < planted.metrics["turnover"] / 2


@pytest.mark.parametrize(
    ("learner", "objective", "options"),
    [
        ("PPO", "growth() - 2*max_drawdown()", {"max_weight": 0.4}),
        ("a2c", "sortino()", {"short": True, "max_leverage": 1.5, "lag": 3, "rebalance": 2}),
        ("TD3", "dsum(0.9)", {"calibrate": True, "calibration_updates": 50}),
        ("SAC", "sharpe()", {"cash_rate": 0.03}),
    ],
)
def test_each_learner_gains_within_its_terms(learner, objective, options):
    replay = {"learning_starts": 1000} if learner in ("TD3", "SAC") else {}
    result = small(trending(), objective, learner=learner, steps=20_000, **options, **replay)
    assert result.edge.low > 0
    ordered = result.weights.loc[result.trades.index]
    assert ordered.abs().max(axis=None) <= options.get("max_weight", 2) + 1e-12
    assert ordered.abs().sum(axis=1).between(0.499, options.get("max_leverage", 1) + 1e-9).all()
    assert (ordered.min(axis=None) < 0) == ("short" in options)


def test_equal_weights_earn_the_mean_return_and_buy_and_hold_the_mean_growth():
    prices = trending()
    result = small(prices, steps=0, cost_bps=0, lag=0, rebalance=1, baselines="Buy-and-hold")
    dates, held = result.returns.index, prices.loc[result.weights.index[0] :]
    assert dates.equals(prices.index[450:])
    for name in ("agent", "equal weights"):
        assert_allclose(result.records[name].returns, prices.pct_change().mean(axis=1)[dates])
    wealth = (1 + result.records["buy and hold"].returns).cumprod()
    assert_allclose(wealth, (held / held.iloc[0]).mean(axis=1)[1:])


def test_the_optimised_baselines_are_near_their_closed_forms():
    means, spreads = np.array([2, 3, 8]) * 1e-3, np.array([1, 1.5, 2]) * 1e-2
    prices = table(np.cumprod(1 + np.random.default_rng(0).normal(means, spreads, (8000, 3)), 0))
    records = small(prices, steps=0, baselines="classical").records
    for name, right in {
        "minimum variance": spreads**-2,
        "maximum Sharpe": means / spreads**2,
    }.items():
        assert_allclose(records[name].weights.iloc[0], right / right.sum(), atol=0.04)


def test_the_baselines_bear_falling_prices_and_late_listings():
    prices = trending() * np.exp(-0.01 * np.arange(900))[:, None]
    prices.iloc[:440, 0] = np.nan
    records = small(prices, steps=0, baselines="classical", max_weight=0.4).records
    first = records["maximum Sharpe"].weights.iloc[0]
    assert_allclose(first, records["minimum variance"].weights.iloc[0])
    assert (first["A"], first.sum()) == pytest.approx((0, 1))
    assert first.max() < 0.4001


def test_the_learned_baselines_learn():
    sharpe = small(trending(), steps=20_000, folds=1, baselines="learned").comparison.loc["sharpe"]
    learned = sharpe[["plain returns", "differential Sharpe", "running Sharpe"]]
    assert (learned > sharpe["equal weights"] + 1).all()
    assert learned.is_unique


def test_the_papers_windows_are_calendar_years():
    prices = synthetic_prices(2, 15, planted=False)[:"2013"]
    years = {"train_years": 5, "validation_years": 1, "test_years": 1, "folds": None}
    folds = small(prices, steps=0, test_start=2011, **years).folds
    for name, first in {"training": 2005, "validation": 2010, "test": 2011}.items():
        assert folds[name].tolist() == [prices.loc[str(first + x)].index[0] for x in range(3)]


def test_a_script_needs_no_main_guard_and_workers_change_nothing(tmp_path):
    trending().to_parquet(tmp_path / "prices.parquet")
    (tmp_path / "script.py").write_text(
        "import rra\n"
        "own = rra.Aggregator(0.0, lambda r, s: s + r - r * r, lambda s: s)\n"
        "found = [rra.finance.backtest('prices.parquet', own, steps=8000, folds=1, seeds=2,"
        " baselines=[], workers=x) for x in (2, 1)]\n"
        "assert found[0].folds['trust'].min() > 0\n"
        "assert found[0].weights.equals(found[1].weights)\n"
    )
    assert subprocess.run([sys.executable, "script.py"], cwd=tmp_path).returncode == 0


def test_a_table_as_people_hold_it_gives_the_same():
    prices = trending()
    untidy = prices.tz_localize("Asia/Tokyo")[::-1].astype("Float64")
    untidy.loc[pd.Timestamp("2021-01-02", tz="Asia/Tokyo")] = None
    assert_array_equal(small(untidy).weights, small(prices).weights)


def test_a_feature_that_foretells_the_market_is_used():
    random = np.random.default_rng(0)
    mood = random.choice([-1, 1], 60).repeat(40)
    prices = table(np.cumprod(1 + random.normal(0.004 * mood, 0.01)[:, None].repeat(2, 1), 0))
    hint = pd.Series(np.roll(mood, -4), prices.index, name="hint")
    blind, told = (small(prices, steps=30_000, features=x).metrics for x in (None, hint))
    assert told["sharpe"] > blind["sharpe"] + 0.3


def test_cash_rates_may_vary():
    prices = trending()
    rates = pd.Series([0.01, 0.05], pd.to_datetime(["2019-06-01", "2022-06-04"]))
    cash = small(prices, steps=0, cash_rate=rates).records["agent"].periods["cash"]
    assert_allclose((1 + cash["2022-06-06":"2022-06-07"]) ** 365.25, [1.01**3, 1.05])


def test_a_network_of_ones_own():
    def network(inputs):
        return torch.nn.Sequential(torch.nn.Linear(inputs, 4), torch.nn.ELU())

    result = small(trending(), network=network)
    assert result.next_weights(network=network).sum() > 0.49
    with pytest.raises(ValueError, match="network="):
        result.next_weights()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prices": trending().to_numpy()}, "DataFrame or a file"),
        ({"prices": trending().reset_index(drop=True)}, "a date for each row"),
        ({"prices": trending()[:60]}, "too few dates"),
        ({"prices": trending().assign(B=np.nan)}, "of B are all missing"),
        ({"prices": trending().assign(B=-1.0)}, "asset B is -1.0 at 2020-01-01"),
        ({"prices": trending().iloc[[0, 1, 1]]}, "2020-01-02.* twice"),
        ({"prices": pd.DataFrame(np.ones((2, 2001)))}, "2,000 columns"),
        ({"features": trending()[:100]}, "features of A run from 2020-01-01 to 2020-05-19"),
        ({"prices": pd.concat({"Close": trending()}, axis=1)}, "one level of columns"),
        ({"cash_rate": 5}, "cash_rate must be"),
        ({"cash_rate": trending()["A"]}, "such as 0.05"),
        ({"cost_bp": 5}, "did you mean 'cost_bps'"),
        ({"learning_rat": 1}, "did you mean 'learning_rate'"),
        ({"max_turnover": 1}, "neither backtest nor PPO .* 'max_leverage'"),
        ({"fold": 1}, "did you mean 'folds'"),
        ({"returns": trending()}, "either prices or returns"),
        ({"allow": "jumps"}, "unknown check 'jumps'"),
        ({"learner": "DQN"}, "unknown learner 'DQN'; choose from PPO"),
        ({"baselines": ["best"]}, "unknown baseline 'best'"),
        ({"lag": 0.5}, "lag must be a whole number"),
        ({"min_exposure": 1.2}, "above max_leverage"),
        ({"test_start": "2031"}, "the prices run from"),
        ({"test_years": 1, "folds": 3}, "folds or test_years"),
        ({"seeds": 0}, "seeds must be"),
    ],
)
def test_mistakes_are_named_before_any_training(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rra.finance.backtest(**{"prices": trending(), "steps": 10**12} | options)
