"""Objectives that read a backtest's turnover, cost and exposure."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rra
from rra.cli import main
from rra.finance.inputs import Inputs
from rra.finance.quantities import INFO_KEYS, quantities_of
from rra.finance.records import record_of
from rra_envs.markets.regime_market import RegimeMarket
from rra_envs.markets.shaping import Shaped
from rra_envs.markets.terms import TradingTerms
from tests.finance.tables import small, table, trending

# A maximum is part of the policy's state, so the policy needs each step's info.
PEAK = "total() - 0.5*mean().of(turnover) - 0.1*max().of(exposure) - total().of(cost)"


def inputs_of(prices, **terms):
    return Inputs(table(prices), None, None, TradingTerms(periods_per_year=252, **terms), 252)


def test_by_hand():
    prices = [[10, 10], [10, 10], [20, 10], [20, 10], [20, 5], [20, 5]]
    terms = {"cost_bps": 0, "short": True, "borrow_bps": 25_200, "lag": 1, "rebalance": 2}
    inputs = inputs_of(prices, **terms)
    record = record_of(inputs, range(0, 4, 2), np.array([[0.5, 0], [0.25, -0.5]]))
    # A doubles to 2/3 of wealth. Then B's short gains 0.25, halves, and pays 1% a period.
    right = [
        [0.5, 0.5, 0, 0.5],
        [0.245, 2 / 3 - 0.25 + 0.5, 0.005, 0.75],
        [-0.0025 / 1.245, 0, 0.0025 / 1.245, 0.5 / 1.245],
    ]
    found = quantities_of(record, inputs)
    assert list(found) == ["reward", "turnover", "cost", "exposure"]
    assert found.index.equals(inputs.prices.index[::2])
    assert_allclose(found, right, atol=1e-12)


@pytest.mark.parametrize(("lag", "rebalance"), [(0, 1), (1, 1), (1, 5), (3, 2), (4, 5), (7, 3)])
def test_training_and_the_record_agree_on_each_decision(lag, rebalance):
    prices, random = trending(123).to_numpy(copy=True), np.random.default_rng(lag)
    prices[60:, 0] = prices[30:37, 1] = prices[:45, 2] = np.nan  # delisted, halted, listed late
    terms = {"cost_bps": 80, "short": True, "max_leverage": 2, "cash_rate": 0.05}
    inputs = inputs_of(prices, lag=lag, rebalance=rebalance, **terms)
    env, dates = inputs.environment(), range(10, len(prices) - 1, rebalance)
    env.state = env.state_at(np.array([dates[0]]), len(dates))
    steps = [env.step(random.uniform(-1, 1, env.action_space.shape)) for _ in dates]
    record = record_of(inputs, dates, np.array([info["weights"] for *_, info in steps]))
    trained = [[reward, *(info[x] for x in INFO_KEYS)] for _, reward, *_, info in steps]
    assert_allclose(quantities_of(record, inputs), trained, atol=1e-12)


def test_the_regime_market_gives_its_exposure_under_a_shaped_reward_too():
    env = Shaped(RegimeMarket(), "running Sharpe")
    env.reset(seed=0)
    assert env.step(np.array([1, 0.5, 0, 0.3]))[4]["exposure"] == pytest.approx(0.3)


def test_a_heavy_penalty_lowers_what_it_is_on():
    free = small(trending(), steps=20_000, folds=1).metrics
    for name, weight, most in (("turnover", 3, 0.85), ("exposure", 5, 0.93)):
        result = small(trending(), f"sharpe() - {weight}*mean().of({name})", steps=20_000, folds=1)
        assert result.metrics[name] < most * free[name]
        assert result.folds["trust"].min() > 0  # it has not just fallen back on equal weights


@pytest.fixture(scope="module")
def peak():
    return small(trending()[:700], PEAK, folds=1, test_start="2022", baselines="buy and hold")


def test_each_strategy_is_scored_on_the_objective(peak):
    for name, record in peak.records.items():  # the test is one episode
        steps = peak.quantities(name)
        right = steps["reward"].sum() - 0.5 * record.trades.abs().sum(axis=None) / len(steps)
        right -= 0.1 * record.weights.sum(axis=1)[::5].max() + record.periods["cost"].sum()
        assert peak.scores[name] == pytest.approx(right)
    for name, edge in {
        "equal weights": peak.edge,
        "buy and hold": peak.edge_over("Buy and hold"),
    }.items():
        assert edge.difference == pytest.approx(peak.scores["agent"] - peak.scores[name])
        assert edge.low < edge.difference < edge.high
        assert f"{name}: its {PEAK} differs" in str(edge)


def test_it_is_saved_and_gives_the_weights_that_a_longer_backtest_orders(peak, tmp_path):
    peak.save(tmp_path)
    loaded = rra.finance.load(tmp_path)
    assert repr(loaded) == repr(peak)
    assert f"<td>{peak.scores['agent']:.4g}</td>" in (tmp_path / "report.html").read_text()
    whole = small(trending(), PEAK, folds=1, test_start="2022")
    found = loaded.next_weights(trending()[: whole.quantities().index[-3]])
    assert_allclose(found, whole.weights[whole.weights.index > found.name].iloc[0], atol=1e-6)
    assert found.std() > 0.01


def test_calibration_selects_by_a_quantity():
    options = {"calibrate": True, "calibration_updates": 20, "learning_starts": 1000, "folds": 1}
    result = small(trending(), "dsum(0.9)", learner="TD3", rank_by="-max().of(exposure)", **options)
    assert 0 < result.folds["gain"].iloc[0] <= 0.5 + 1e-9  # from 1 to min_exposure at best


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "sharpe() - mean().of(turnovr)"},
        {"objective": "max().of(weights[0])"},
        {"objective": "dsum(0.9)", "learner": "TD3", "rank_by": "total().of(action[0])"},
    ],
)
def test_another_name_is_refused_before_the_prices_are_read(options):
    with pytest.raises(ValueError, match="offers only reward, turnover, cost, exposure"):
        rra.finance.backtest("missing.csv", **options)


def test_a_sweep_runs_one_and_refuses_another_name_before_any_trial(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trending().to_csv("prices.csv")
    backtest = f"""[[backtest]]\nfiles = ["prices.csv"]\nobjective = "{PEAK}"\nsteps = 0
        folds = 1\nseeds = 1\nbaselines = []\n"""
    trials = 'environments = "rra/Grid-v0"\nobjectives = "total()"\nsteps = 1e12\n'
    (tmp_path / "wrong.toml").write_text(trials + backtest.replace("(cost)", "(fees)"))
    with pytest.raises(SystemExit, match=r"in \[\[backtest\]\].*'fees'.*offers only"):
        main(["sweep", "wrong.toml"])
    (tmp_path / "right.toml").write_text(backtest)
    main(["sweep", "right.toml", "--json", "--workers", "1"])
    (found,) = json.loads(capsys.readouterr().out)["backtests"]
    assert found["scores"]["agent"] == pytest.approx(found["scores"]["equal weights"])
