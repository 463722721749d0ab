"""The batched functions against the definitions, on each back end."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rra
from rra import agg
from tests.definitions import DEFINITIONS, batch, cases, on_episodes, random_composition, recursion

CLOSE = {"rtol": 1e-9, "atol": 1e-9}
UPDATES = {
    "dsum(0.9, terminal=5)": lambda r, s: (r + 0.9 * s[0],),
    "dmax(0.8)": lambda r, s: (np.maximum(r, 0.8 * s[0]),),
    "range()": lambda r, s: (np.maximum(r, s[0]), np.minimum(r, s[1])),
    "variance()": lambda r, s: (s[0] + 1, s[1] + r, s[2] + r * r),
    "growth()": lambda r, s: ((1 + r) * s[0],),
    "logsumexp(2)": lambda r, s: (np.logaddexp(2 * r, s[0]),),
}


def guesses(objective, shape, seed=1):
    return np.random.default_rng(seed).uniform(1, 2, (*shape, objective.size))


def test_shared_cases(run):
    for case in cases("folds"):
        rewards = np.array(case["rewards"], float)
        last = np.arange(len(rewards)) == len(rewards) - 1
        found = run(rra.returns, case["objective"], rewards, terminated=last)[0]
        assert found == pytest.approx(case["value"], rel=1e-7, abs=1e-12), case


@pytest.mark.parametrize("text", DEFINITIONS)
def test_returns_are_each_suffixes_value(run, text):
    rewards, terminated, truncated = batch(21, 11)
    found = run(rra.returns, text, rewards, terminated=terminated, truncated=truncated)
    right = on_episodes(DEFINITIONS[text], rewards, terminated | truncated, "suffix")
    assert_allclose(found, right, **CLOSE)


@pytest.mark.parametrize("seed", range(12))
def test_random_compositions(run, seed):
    random = np.random.default_rng(seed)
    text, definition = random_composition(random)
    rewards, terminated, truncated = batch(19, random.choice([1, 2, 3, 9]), seed)
    flags = {"terminated": terminated, "truncated": truncated}
    found = run(rra.returns, text, rewards, **flags)
    assert_allclose(
        found, on_episodes(definition, rewards, terminated | truncated, "suffix"), 1e-7, 1e-9
    )


@pytest.mark.parametrize("seed", range(8))
def test_signals_add_up_to_each_prefixes_value(run, seed):
    pooled_or_infinite = ("sharpe()", "sortino()", "top_k(3)", "bottom_k(2)")
    text, definition = random_composition(np.random.default_rng(seed), 2, pooled_or_infinite)
    rewards, terminated, truncated = batch(14, 3, seed)
    signals = run(rra.signals, text, rewards, terminated=terminated, truncated=truncated)
    ended = terminated | truncated
    found = on_episodes(np.sum, signals, ended, "prefix")
    assert_allclose(found, on_episodes(definition, rewards, ended, "prefix"), 1e-7, 1e-9)


def test_signals_wait_for_a_value_and_pay_the_terminal_one(run):
    rewards, last = np.array([3.0, 1, 4, 2]), np.array([0, 0, 0, 1])
    assert_array_equal(run(rra.signals, "top_k(2)", rewards), [0, 1, 2, 0])
    objective = agg.dsum(0.5, terminal=16)
    assert_array_equal(run(rra.signals, objective, rewards, terminated=last), [3, 0.5, 1, 1.25])
    assert_array_equal(run(rra.signals, objective, rewards, truncated=last), [3, 0.5, 1, 0.25])


@pytest.mark.parametrize("lanes", [1, 3, 10])
def test_running_statistic(run, lanes):
    rewards, terminated, truncated = batch(37, lanes)
    found = run(rra.running, "mean() + max()", rewards, terminated=terminated, truncated=truncated)
    for index, definition in enumerate((len, np.sum, np.max)):
        right = on_episodes(definition, rewards, terminated | truncated, "prefix")
        assert_allclose(found[..., index], right, **CLOSE)


@pytest.mark.parametrize("text", UPDATES)
@pytest.mark.parametrize(("lam", "n_step"), [(0, None), (0.7, None), (1, None), (1, 3), (0.5, 4)])
@pytest.mark.parametrize("shape", [(19, 1), (7, 13)])
def test_bootstrapped_targets(run, text, lam, n_step, shape):
    objective = rra.parse(text)
    rewards, terminated, truncated = batch(*shape, ends=0.2)
    given = {
        "terminated": terminated,
        "truncated": truncated,
        "next_values": guesses(objective, shape),
    }
    found = run(rra.statistics, objective, rewards, **given, lam=lam, n_step=n_step)
    right = recursion(UPDATES[text], objective.init, rewards, *given.values(), lam, n_step)
    assert_allclose(found, right, **CLOSE)


@pytest.mark.parametrize("n_step", [1, 2, 5, 6, 100])
def test_every_window_length(run, n_step):
    objective = agg.dsum(0.9, terminal=5)
    rewards, terminated, truncated = (x.T for x in batch(3, 6, ends=0.2))
    given = {
        "terminated": terminated,
        "truncated": truncated,
        "next_values": guesses(objective, (6, 3)),
    }
    found = run(rra.statistics, objective, rewards, **given, n_step=n_step)
    right = recursion(UPDATES[str(objective)], objective.init, rewards, *given.values(), 1, n_step)
    assert_allclose(found, right, **CLOSE)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (18, 2), (23, 3), (17, 4), (9, 5), (3, 1100)])
def test_gae_of_a_discounted_sum_is_ordinary_gae(run, shape):
    rewards, terminated, truncated = batch(*shape)
    values, next_values = np.random.default_rng(1).normal(size=(2, *shape))
    next_values[:-1] = np.where((terminated | truncated)[:-1], next_values[:-1], values[1:])
    right = rewards + 0.99 * ~terminated * next_values - values
    for row in reversed(range(shape[0] - 1)):
        right[row] += 0.99 * 0.95 * ~(terminated | truncated)[row] * right[row + 1]
    given = {"terminated": terminated, "truncated": truncated, "next_values": next_values}
    advantages, targets = run(rra.gae, agg.dsum(0.99), rewards, values=values, **given)
    assert_allclose(advantages, right, **CLOSE)
    assert_allclose(targets, right + values, **CLOSE)


def test_gae_takes_post_of_both_sides(run):
    rewards, terminated, truncated = batch(9, 4)
    values, next_values = guesses(agg.mean(), (9, 4), 1), guesses(agg.mean(), (9, 4), 2)
    given = {"terminated": terminated, "truncated": truncated, "next_values": next_values}
    advantages, targets = run(rra.gae, agg.mean(), rewards, values=values, **given, lam=0.6)
    right = recursion(lambda r, s: (s[0] + 1, s[1] + r), (0, 0), rewards, *given.values(), 0.6)
    assert_allclose(targets, right, **CLOSE)
    assert_allclose(
        advantages, right[..., 1] / right[..., 0] - values[..., 1] / values[..., 0], **CLOSE
    )


@pytest.mark.parametrize(
    ("text", "terminated", "truncated", "right"),
    [
        ("dsum(0.5)", 0, 1, 7),
        ("dmax(0.5)", 0, 1, 5),
        ("dsum(0.5)", 1, 0, 2),
        ("dmax(0.5)", 1, 1, 2),
    ],
)
def test_a_time_limit_is_not_the_end(run, text, terminated, truncated, right):
    flags = {"terminated": np.array([terminated]), "truncated": np.array([truncated])}
    assert run(rra.returns, text, np.array([2.0]), next_values=np.array([10.0]), **flags) == right


def test_advantages_do_not_leak_across_episodes(run):
    flags = {"terminated": np.array([0, 0, 1]), "truncated": np.array([0, 1, 0])}
    given = {"values": np.zeros(3), "next_values": np.array([0.0, 4, 0]), "lam": 1.0}
    advantages, _ = run(rra.gae, agg.dsum(0.5), np.array([1.0, 2, 8]), **given, **flags)
    assert_array_equal(advantages, [3, 4, 8])


def test_the_last_row_counts(run):
    given = {"values": np.ones(1), "next_values": np.array([4.0]), "terminated": np.zeros(1)}
    assert run(rra.gae, agg.dsum(0.5), np.array([3.0]), **given)[0] == 4


def test_a_cut_episode_gets_no_terminal_value(run):
    flags = {"terminated": np.array([1, 0, 0]), "truncated": np.array([0, 1, 0])}
    assert_array_equal(run(rra.returns, agg.dsum(0.5, terminal=8), np.ones(3), **flags), [5, 1, 1])


@pytest.mark.parametrize("text", ["dsum(0.9)", "dmax(0.9)", "min()", "variance()", "top_k(2)"])
@pytest.mark.parametrize("lanes", [1, 9])
def test_nan_and_infinity_stay_in_their_episode(run, text, lanes):
    rewards = np.ones((40, lanes))
    rewards[25], rewards[35] = np.nan, np.inf
    terminated = np.isin(np.arange(40), [19, 29]).repeat(lanes).reshape(40, lanes)
    found = run(rra.returns, text, rewards, terminated=terminated)
    assert np.isfinite(found[:19]).all()
    assert np.isnan(found[20:26]).all()
    assert np.isfinite(found[26:29]).all()


@pytest.mark.parametrize("lam", [0.0, 1.0])
def test_lambda_of_zero_or_one_never_multiplies_infinity(run, lam):
    next_values = np.array([-np.inf, -np.inf, 5.0])
    found = run(rra.returns, agg.max(), np.array([1.0, 2, 3]), next_values=next_values, lam=lam)
    assert_array_equal(found, [5, 5, 5] if lam else [1, 2, 5])


def test_variance_of_float32_with_a_large_mean(run):
    rewards = (10_000 + np.random.default_rng(0).normal(size=(200, 9))).astype(np.float32)
    found = run(rra.returns, agg.variance(), rewards)
    assert found.dtype == np.float32
    assert_allclose(found[0], rewards.astype(float).var(axis=0), rtol=1e-5)


def test_a_stack_gives_each_value(run):
    rewards, _, _ = batch(6, 3)
    found = run(rra.returns, agg.stack(agg.mean(), agg.max(), agg.std()), rewards)
    assert_allclose(found[0], np.stack([f(rewards, axis=0) for f in (np.mean, np.max, np.std)], -1))


def test_many_statistics(run):
    rewards, _, _ = batch(25, 3)
    assert_array_equal(run(rra.returns, agg.top_k(20), rewards)[0], np.sort(rewards, axis=0)[-20])


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int32, torch.uint8]
)
@pytest.mark.parametrize("flags", [torch.bool, torch.float32, torch.int64])
def test_types(run, dtype, flags):
    rewards = torch.full((40, 9), 251).to(dtype)
    terminated = torch.zeros(40, 9, dtype=flags)
    terminated[29] = 1
    found = run(rra.returns, agg.total().map_rewards(torch.square), rewards, terminated=terminated)
    assert found.dtype == (np.float32 if dtype.is_floating_point else np.float64)
    assert_array_equal(found[0], 30 * 251**2)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty_input(run, shape):
    assert run(rra.statistics, agg.mean(), np.zeros(shape)).shape == (*shape, 2)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(0, 1),
        lambda x: x[::2, 1::3],
        lambda x: x[:, 3],
        lambda x: x[:, 4:6],
        lambda x: x[:, :1].expand(x.shape),
        lambda x: x.movedim(-1, 0).contiguous().movedim(0, -1),
    ],
)
def test_views_are_read_in_place_and_left_unchanged(run, view):
    random = torch.Generator().manual_seed(0)
    device = run.device or "cpu"
    rewards, ends = torch.rand(2, 40, 21, generator=random, dtype=torch.float64).to(device)
    next_values = 1 + torch.rand(40, 21, 2, generator=random).to(device)
    given = {
        "rewards": view(rewards),
        "truncated": view(ends < 0.1),
        "next_values": view(next_values),
    }
    copies = {name: x.clone(memory_format=torch.contiguous_format) for name, x in given.items()}
    found, right = (run(rra.statistics, agg.mean(), **x, lam=0.9) for x in (given, copies))
    assert_allclose(found, right, **CLOSE)
    assert all(torch.equal(given[name], copies[name]) for name in given)
