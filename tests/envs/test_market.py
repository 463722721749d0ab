import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import rra  # noqa: F401  (registers the environments)
from rra_envs.markets.market import Market
from rra_envs.markets.portfolio import WARM_UP
from rra_envs.markets.regime_market import RegimeMarket
from rra_envs.markets.shaping import Shaped
from rra_envs.markets.terms import TradingTerms
from rra_envs.markets.tilts import Tilts
from tests.finance.tables import filled


def walk(dates, assets, seed):
    return np.exp(np.random.default_rng(seed).normal(0, 0.02, (dates, assets)).cumsum(axis=0))


def in_shares_and_money(prices, orders, fee, lag, rebalance, cash_rate, borrow):
    shares, cash, wealth = np.zeros(prices.shape[1]), 1.0, []
    for date, price in enumerate(prices):
        worth = cash + shares @ price
        wealth.append(worth)
        decision, off_beat = divmod(date - lag, rebalance)
        if not off_beat and 0 <= decision < len(orders):
            order, held = orders[decision], shares * price
            left = brentq(
                lambda x, w=worth, o=order, h=held: w - fee * np.abs(x * o - h).sum() - x,
                0,
                worth,
                xtol=1e-15,
            )
            shares, cash = left * order / price, left * (1 - order.sum())
        cash = cash * (1 + cash_rate) ** (1 / 252) + borrow / 252 * shares.clip(max=0) @ price
    return np.diff(wealth) / wealth[:-1]


@pytest.mark.parametrize("seed", range(12))
def test_the_ledger_agrees_with_counting_shares_and_money(seed):
    random, prices = np.random.default_rng(seed), walk(WARM_UP + 41, 4, seed)
    lag, rebalance, cost_bps = seed % 4, 1 + seed % 3, random.choice([0, 10, 2000])
    terms = {"lag": lag, "rebalance": rebalance, "cost_bps": cost_bps, "short": True}
    terms |= {"cash_rate": 0.05, "borrow_bps": 300, "max_leverage": 1.5}
    env = gymnasium.make("rra/Portfolio-v0", prices=prices, episode_length=None, **terms).unwrapped
    env.state = env.state_at(np.array([WARM_UP]), env.time_limit)
    steps = [env.step(random.uniform(-1, 1, 5)) for _ in range(env.time_limit)]
    orders, prices = [x[4]["weights"] for x in steps], prices[WARM_UP:]
    right = in_shares_and_money(prices, orders, cost_bps / 1e4, lag, rebalance, 0.05, 0.03)
    assert_allclose(filled(prices, orders, **terms).returns, right[lag:], atol=1e-12)
    by_step = (1 + right[: len(steps) * rebalance]).reshape(-1, rebalance).prod(axis=1)
    assert_allclose([x[1] for x in steps], by_step - 1.05 ** (rebalance / 252), atol=1e-12)


def test_a_closed_asset_is_traded_when_it_opens():
    prices = [[10, 10], [10, np.nan], [10, np.nan], [10, 20], [10, 20], [10, 20]]
    record = filled(prices, [[0.5, 0.5], [1, 0]])
    assert_allclose(record.weights, [[0.5, 0.5]] * 3 + [[1, 0]] * 2)
    assert_allclose(record.returns, [0, 0, 0.5, 0, 0])


@pytest.mark.parametrize("seed", range(5))
def test_holidays_never_overdraw_cash(seed):
    random, prices = np.random.default_rng(seed), walk(200, 4, seed)
    prices[random.random(prices.shape) < 0.3] = np.nan
    record = filled(prices, random.dirichlet([0.3] * 4, 199), cost_bps=300)
    assert record.weights.min(axis=None) >= 0
    assert 1 - 1e-9 < record.weights.sum(axis=1).max() <= 1 + 1e-12
    assert not record.trades.to_numpy()[np.isnan(prices[:-1])].any()


def test_ruin_ends_it():
    record = filled([[1], [2.5], [1], [3]], [[-1]] * 3)
    assert record.returns.tolist() == [-1, 0, 0]


@pytest.mark.parametrize("seed", range(20))
def test_an_order_is_the_nearest_that_the_terms_allow(seed):
    random, short = np.random.default_rng(seed), seed % 2 == 1
    wishes, cap, exposure = 1 + random.normal(0, 2, 6), random.uniform(0.1, 0.8), random.random()
    wishes += 1 - wishes.mean()
    market = Market(np.ones((3, 6)), TradingTerms(max_weight=cap, short=short, min_exposure=0.3))
    sizes, total = np.abs(wishes) if short else wishes, max(exposure, 0.3)
    sizes = sizes / sizes.sum() * total
    goal = min(total, 6 * cap - 1e-13)
    shift = brentq(lambda x: (sizes + x).clip(0, cap).sum() - goal, -9, 9, xtol=1e-15)
    right = (sizes + shift).clip(0, cap) * (np.sign(wishes) if short else 1)
    assert_allclose(market.allocate(np.array([1]), wishes[None], [exposure])[0], right, atol=1e-10)


def test_a_volatility_target_sets_the_exposure():
    prices = np.cumprod(1 + 0.02 * (-1.0) ** np.arange(100))[:, None]
    for target, right in [(0.1, 0.1 / 0.02 / 252**0.5), (1, 2)]:
        market = Market(prices, TradingTerms(volatility_target=target, max_leverage=2))
        assert market.allocate(np.array([80]), [[1]], [0.9]).item() == pytest.approx(right)
    capped = Market(prices, TradingTerms(volatility_target=0.1, max_weight=0.5))
    assert capped.allocate(np.array([80]), [[1]], [1]).item() == pytest.approx(5 / 252**0.5)


def test_tilts_start_at_equal_weights_and_reach_the_corners():
    prices = walk(300, 8, 0) * np.exp(0.05 * np.arange(300))[:, None] ** (np.arange(8) == 3)
    prices[:, 7] = np.nan
    env = Tilts(Market(prices, TradingTerms(min_exposure=0)))
    actions = env.equal_weights.repeat(3, axis=0)
    actions[1, 2], actions[2, -1] = 1, -1
    orders = env.orders(env.state_at(np.full(3, 250), 1), actions)
    assert_allclose(orders, [[1 / 7] * 7 + [0], np.arange(8) == 3, [0] * 8], atol=1e-7)


def test_tilts_see_no_scale_of_prices_or_features():
    prices, features = walk(300, 3, 0), walk(300, 2, 1)
    plain = Tilts(Market(prices, TradingTerms()), features)
    scaled = Tilts(Market(prices * [1e-3, 1, 1e5], TradingTerms()), 1e-4 * features - 7)
    state, actions = plain.state_at(np.arange(300), 1), np.full((300, 13), 0.1)
    assert_allclose(plain.observe(state), scaled.observe(state), atol=1e-5)
    assert_allclose(plain.orders(state, actions), scaled.orders(state, actions), atol=1e-5)
    assert 0.05 < plain.observe(state)[100:].std() < 0.4


def test_shaped_rewards_follow_their_definitions():
    def rewards(env):
        env.reset(seed=0)
        return np.array([env.step(np.ones(4))[1] for _ in range(60)])

    plain, counts = rewards(RegimeMarket()), np.arange(2, 61)
    ratios = np.array([plain[:n].mean() / plain[:n].std() for n in counts])
    running = rewards(Shaped(RegimeMarket(), "running Sharpe"))
    assert_allclose(running[10:], (counts[1:] * np.diff(ratios))[8:])

    def ratio(n, share):
        mean, square = (
            (1 - share) * (plain[:n] ** k).mean() + share * plain[n] ** k for k in (1, 2)
        )
        return mean / np.sqrt(square - mean**2)

    slopes = [(ratio(n, 1e-7) - ratio(n, -1e-7)) / 2e-7 for n in range(10, 60)]
    differential = rewards(Shaped(RegimeMarket(), "differential Sharpe"))
    assert_allclose(differential[10:], slopes, atol=1e-6)
