import warnings

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import rra  # noqa: F401  (registers them)
from rra_envs.markets.portfolio import WARM_UP
from rra_envs.markets.regime_market import weights_of
from tests.definitions import cases

PRICES = np.exp(np.random.default_rng(0).normal(0, 0.01, (200, 3)).cumsum(axis=0))
ARGUMENTS = {
    "rra/Tabular-v0": {"P": cases("mdps")[2]["P"]},
    "rra/Grid-v0": {},
    "rra/Cycle-v0": {"gamma": 0.5},
    "rra/PositiveMDP-v0": {"instance": 3},
    "rra/NegativeMDP-v0": {},
    "rra/Wind-v0": {},
    "rra/RegimeMarket-v0": {},
    "rra/Portfolio-v0": {"prices": PRICES, "episode_length": 20},
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_gymnasiums_checker(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(name, **ARGUMENTS[name]).unwrapped)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_batched_form_is_the_single_form(name):
    """A batch of one draws the same random numbers, except in the step spent on a reset."""
    single, batched = (
        gymnasium.make(name, **ARGUMENTS[name]),
        gymnasium.make_vec(name, 1, **ARGUMENTS[name]),
    )
    assert type(batched).__name__ == "Batched"
    single.action_space.seed(0)
    assert_allclose(single.reset(seed=3)[0], batched.reset(seed=3)[0][0])
    ended = False
    while not ended:
        action = single.action_space.sample()
        step = single.step(action)
        for one, many in zip(step[:4], batched.step(np.array([action])), strict=False):
            assert_allclose(one, many[0])
        ended = step[2] or step[3]
    assert [x.item() for x in batched.step(np.array([action]))[1:4]] == [0, False, False]


def test_a_reset_mask_leaves_the_other_lanes():
    env = gymnasium.make_vec("rra/Grid-v0", 2, autoreset_mode="Disabled")
    env.reset()
    env.step([3, 1])
    assert env.reset(options={"reset_mask": np.array([True, False])})[0].tolist() == [0, 4]


@pytest.mark.parametrize("name", ["rra/Tabular-v0", "rra/Grid-v0", "rra/Wind-v0"])
def test_a_picture_shows_the_agent_move(name):
    env = gymnasium.make(name, render_mode="rgb_array", **ARGUMENTS[name])
    env.reset(seed=0)
    before = env.render()
    env.step(np.zeros(2, "f") if name == "rra/Wind-v0" else 1)
    assert (before.dtype, before.shape[2]) == (np.uint8, 3)
    assert (env.render() != before).any()


def test_grid():
    env = gymnasium.make("rra/Grid-v0", render_mode="ansi")
    env.reset()
    assert env.render().startswith("[ -5]  -4")
    steps = [env.step(action)[:3] for action in (0, 3, 3, 3, 1, 1)]
    assert [reward for _, reward, _ in steps] == [-10, -4, -1, -2, -1, 10]
    assert [ended for _, _, ended in steps] == [False] * 5 + [True]


def test_tabular_draws_by_the_probabilities():
    table = {
        0: {0: [(0.2, 0, 1, True), (0, 0, 9, True), (0.8, 0, 2, True)]},
        1: {0: [(1, 0, 5, True)]},
    }
    env = gymnasium.make_vec("rra/Tabular-v0", 50_000, P=table, start=[0.5, 0.5])
    env.reset(seed=0)
    rewards = env.step(np.zeros(50_000, int))[1]
    assert [(rewards == x).mean() for x in (1, 2, 5, 9)] == pytest.approx(
        [0.1, 0.4, 0.5, 0], abs=0.01
    )


def test_wind():
    env = gymnasium.make("rra/Wind-v0")
    env.reset()
    position, reward, *_ = env.step(np.array([-2, 0.5], "f"))
    assert reward == pytest.approx(44.933, abs=1e-3)
    assert_allclose(position, [0.8 - 0.5 + 0.1 / 0.64, 0.25 + 0.24], atol=1e-5)
    assert [env.step(np.zeros(2, "f"))[3] for _ in range(127)] == [False] * 126 + [True]


def test_the_regime_markets_best_sharpe_ratio():
    env = gymnasium.make_vec("rra/RegimeMarket-v0", 4000)
    market, regimes = env.simulation, env.reset(seed=0)[0]
    best = market.best_weights()
    assert market.sharpe(best) * np.sqrt(252) == pytest.approx(1.822, abs=1e-3)
    assert market.sharpe(np.full((3, 3), 1 / 3)) / market.sharpe(best) == pytest.approx(
        0.39, abs=0.005
    )
    actions, rewards = np.column_stack([best, best.sum(axis=1)]), []
    for _ in range(200):
        chosen = regimes.argmax(axis=1)
        regimes, reward, _, _, info = env.step(actions[chosen])
        assert_allclose(info["weights"], best[chosen])
        rewards.append(reward)
    assert np.mean(rewards) / np.std(rewards) == pytest.approx(market.sharpe(best), abs=0.004)


def test_the_best_weights_are_best_when_some_means_are_negative():
    market = gymnasium.make(
        "rra/RegimeMarket-v0", means=[[0.3, -0.1], [0.1, 0.2]], volatilities=[[1, 2], [0.5, 1]]
    ).unwrapped
    searched = minimize(lambda x: -market.sharpe(x.reshape(2, 2)), np.ones(4), bounds=[(0, 1)] * 4)
    assert market.sharpe(market.best_weights()) == pytest.approx(-searched.fun, rel=1e-5)


def portfolio(later_prices, cost_bps):
    prices = np.concatenate([np.ones((WARM_UP + 1, 2)), later_prices])
    env = gymnasium.make(
        "rra/Portfolio-v0", prices=prices, cost_bps=cost_bps, episode_length=None, lag=0
    )
    env.reset()
    return env


def test_weights_drift_and_rebalancing_costs():
    env = portfolio([[1.2, 1], [1.2, 1]], cost_bps=10)
    observation, reward, *_ = env.step(np.ones(3))
    assert reward == pytest.approx(1.1 / 1.001 - 1)
    assert_allclose(observation[-2:], [6 / 11, 5 / 11], 1e-6)
    _, reward, terminated, truncated, info = env.step(np.ones(3))
    assert (info["turnover"], info["cost"], reward) == pytest.approx(
        (1 / 11, 9.09e-5, -9.09e-5), rel=1e-3
    )
    assert (terminated, truncated) == (False, True)


def test_fees_do_not_overdraw_cash():
    _, reward, *_ = portfolio([[1, 1]], cost_bps=100).step(np.array([1.0, 0, 1]))
    assert 1000 * (1 + reward) == pytest.approx(990.099)


def test_every_corner_can_be_reached():
    actions = np.array([[1, 0, 1], [1, 1, 0], [0, 0, 1], [0.5, 0.5, 0.5]])
    ordered = [portfolio([[1, 1]], 0).step(x)[4]["weights"].tolist() for x in actions]
    assert ordered == weights_of(actions).tolist() == [[1, 0], [0, 0], [0, 0], [0.25, 0.25]]


def test_no_observation_looks_ahead():
    def observations(prices):
        env = gymnasium.make("rra/Portfolio-v0", prices=prices, episode_length=None)
        return [env.reset()[0], *(env.step(np.ones(4))[0] for _ in range(40))]

    changed = PRICES.copy()
    changed[WARM_UP + 31 :] *= [2, 0.5, 1.3]
    same = [
        np.array_equal(*pair)
        for pair in zip(observations(PRICES), observations(changed), strict=True)
    ]
    assert same == [True] * 31 + [False] * 10


def _with_zero():
    prices = pd.DataFrame(
        PRICES, pd.date_range("2020-01-01", periods=200), ["A", "B", "C"], copy=True
    )
    prices.iloc[4, 1] = 0
    return prices


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Portfolio", {}, "give prices"),
        ("Portfolio", {"prices": _with_zero()}, "asset B is 0.0 at 2020-01-05"),
        ("Portfolio", {"prices": _with_zero().replace(0, 1)[::-1]}, "dates must ascend"),
        ("Portfolio", {"prices": PRICES[:10]}, "at least 65 dates"),
        ("RegimeMarket", {"means": [[1.0]]}, r"\[1, 1\] and \[3, 3\]"),
        ("Tabular", {"P": [[[(0.5, 0, 1, True)]]]}, r"P\[0\]\[0\] must sum to 1"),
        ("Tabular", {"P": [[[(1, 7, 1, False)]]]}, "P has 1 states"),
        ("Tabular", {"P": [[[(1, 0, 1)]]]}, "must list finite"),
        ("Tabular", {"P": [[[(1, 0, 1, True)]]], "start": 2}, "start must be"),
    ],
)
def test_mistakes_are_named(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(f"rra/{name}-v0", **arguments)
