"""The batched functions on mappings of quantities, against the objectives' definitions."""

import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rra
from rra.targets.ragged import Ragged
from tests.definitions import (
    batch,
    on_episodes,
    quantities,
    random_of_quantities,
    reach_avoid,
    recursion,
)

BILL = rra.parse("total().of(reward[1]) - 2*max().of(cost)")
NOT_POOLED = "top_k(3)", "bottom_k(2)", "sharpe()", "sortino()"


@pytest.fixture
def run(run):
    """The back ends' fixture, with a mapping's arrays moved to its device too."""

    def call(function, objective, given, **options):
        if run.device:
            given = {key: torch.from_numpy(x).to(run.device) for key, x in given.items()}
        return run(function, objective, given, **options)

    return call


def on_steps(definition, given, ended, part):
    """`on_episodes`, for a definition that takes a mapping."""
    flat = {key: x.reshape(ended.size, *x.shape[2:]) for key, x in given.items()}
    steps = np.arange(ended.size).reshape(ended.shape)
    return on_episodes(
        lambda at: definition({k: x[at] for k, x in flat.items()}), steps, ended, part
    )


@pytest.mark.parametrize(("seed", "lanes"), [(0, 1), (1, 3), (2, 11)])
def test_returns_signals_and_episode_returns(run, seed, lanes):
    text, definition = random_of_quantities(np.random.default_rng(seed), leave_out=NOT_POOLED)
    given, (_, terminated, truncated) = quantities(20, lanes), batch(20, lanes, ends=0.2)
    flags, ended = {"terminated": terminated, "truncated": truncated}, terminated | truncated
    suffixes, prefixes = (on_steps(definition, given, ended, x) for x in ("suffix", "prefix"))
    assert_allclose(run(rra.returns, text, given, **flags), suffixes, 1e-7, 1e-9)
    signals = run(rra.signals, text, given, **flags)
    assert_allclose(on_episodes(np.sum, signals, ended, "prefix"), prefixes, 1e-7, 1e-9)
    lane, ends = {k: x[:, 0] for k, x in given.items()}, np.flatnonzero([*ended[:-1, 0], True])
    found = run(rra.episode_returns, text, lane, lengths=np.diff(ends, prepend=-1))
    assert_allclose(found, prefixes[ends, 0], 1e-7, 1e-9)


@pytest.mark.parametrize(("lam", "n_step"), [(0.8, None), (0, None), (1, 3)])
def test_gae_and_statistics(run, lam, n_step):
    given, (_, *flags) = quantities(19, 10), batch(19, 10)
    values, next_values = np.random.default_rng(1).normal(size=(2, 19, 10, 2))
    pairs = np.stack([given["reward"][..., 1], given["cost"]], axis=1)

    def update(x, s):
        return x[0] + s[0], np.maximum(x[1], s[1])

    stat = recursion(update, [0, -np.inf], pairs, *flags, next_values, lam, n_step)
    options = dict(zip(("terminated", "truncated"), flags, strict=True))
    options |= {"next_values": next_values, "lam": lam, "n_step": n_step}
    advantages, targets = run(rra.gae, BILL, given, values=values, **options)
    assert_allclose([targets, run(rra.statistics, BILL, given, **options)], [stat, stat])
    assert_allclose(advantages, (stat - values) @ [1, -2], atol=1e-12)


def test_running(run):
    given = quantities(9, 3)
    expected = given["reward"][..., 1].cumsum(axis=0), np.maximum.accumulate(given["cost"])
    assert_allclose(run(rra.running, BILL, given), np.stack(expected, axis=-1))


@pytest.mark.parametrize("seed", range(3))
def test_reach_avoid_forwards_and_backwards(run, seed):
    given, (_, ended, _) = quantities(60, 2, seed=seed), batch(60, 2, seed)

    def definition(episode):
        return reach_avoid(episode["cost"] - 0.2, episode["speed"] + 0.5)

    objective = rra.agg.reach_avoid("cost - 0.2", "speed + 0.5")
    found = run(rra.returns, objective, given, terminated=ended)
    assert_allclose(found, on_steps(definition, given, ended, "suffix"))
    signals = run(rra.signals, objective, given, terminated=ended)
    found = on_episodes(np.sum, signals, ended, "prefix")
    assert_allclose(found, on_steps(definition, given, ended, "prefix"), atol=1e-12)


def test_each_quantity_has_its_own_type(run):
    given = {"a": np.float32([1, 2, 3]), "b": np.array([True, False, True]), "c": np.ones(3) / 3}
    assert run(rra.returns, "total().of(a*b)", given).dtype == np.float32
    assert run(rra.returns, "total().of(a*b + c)", given)[0] == pytest.approx(5, abs=1e-14)
    found = run(rra.episode_returns, "total().of(a*b + c)", given, lengths=[2, 1])
    assert_allclose(found, [5 / 3, 10 / 3], 1e-14)


def test_a_vector_reward_may_come_bare_or_in_parts():
    rewards, objective = np.arange(8.0).reshape(4, 2), "total().of(reward[0] * reward[1])"
    parts = {"reward[0]": rewards[:, 0], "reward[1]": rewards[:, 1].tolist()}
    for given in (rewards, rewards.tolist(), {"reward": rewards}, parts):
        assert rra.returns(objective, given).tolist() == [68, 68, 62, 42]
        assert rra.episode_returns(objective, given, [4]).tolist() == [68]


@pytest.mark.parametrize("width", [2, 3, 9])
@pytest.mark.parametrize("n_step", [None, 30])
def test_a_vector_of_any_width_and_layout(run, width, n_step):
    vectors = np.random.default_rng(0).normal(size=(20, 11, width))
    expected = (vectors[..., 0] * vectors[..., 1])[::-1].cumsum(axis=0)[::-1]
    for given, wanted in [
        (vectors, expected),
        (np.asfortranarray(vectors), expected),
        (vectors[:, 3], expected[:, 3]),
    ]:
        options = {"n_step": n_step, "next_values": np.zeros(wanted.shape)}
        assert_allclose(run(rra.returns, "total().of(v[0]*v[1])", {"v": given}, **options), wanted)


def test_nan_in_any_quantity_reaches_the_signals():
    found = rra.signals(BILL, {"reward[1]": [1, 1, 1], "cost": [0, np.nan, 0]})
    assert_allclose(found, [1, np.nan, np.nan])


def test_nothing_is_copied():
    given = quantities(200, 100)
    rra.returns(BILL, given)
    tracemalloc.start()
    size = rra.returns(BILL, given).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * size


def test_inside_torch_compile():
    def returns(rewards, cost):
        return rra.returns(BILL, {"reward": 2 * rewards, "cost": cost}, terminated=cost > 1) + 1

    torch.compiler.reset()
    arguments = torch.randn(5, 3, 2), torch.randn(5, 3)
    compiled = torch.compile(returns, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*arguments), returns(*arguments))


def test_ragged_holds_named_columns():
    names, random = ("cost", "unread", "reward[1]"), np.random.default_rng(0)
    episodes = [random.normal(size=(length, 3)) for length in random.integers(1, 40, 30)]
    expected = [[each[:, 2].sum(), each[:, 0].max()] for each in episodes]
    lengths = list(map(len, episodes))
    flat, *mappings = (
        dict(zip(names, x.T, strict=True)) for x in (np.concatenate(episodes), *episodes)
    )
    for given in (Ragged.of(mappings, names), Ragged(flat, lengths, names)):
        assert_allclose(given.statistics(BILL), expected)
        assert given.values(rra.agg.count())[0].tolist() == lengths
    with pytest.raises(ValueError, match="a has 1, b has 2"):
        Ragged.of([{"a": [1], "b": [1, 2]}, {"a": [1, 2], "b": [1]}], ("a", "b"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"reward": np.ones((4, 2)), "price": 0},
            "'cost', but the keys given are 'reward', 'price'",
        ),
        ({"reward": np.ones((4, 1)), "cost": np.ones(4)}, "last axis of 2 or more"),
        ({"reward": np.ones((4, 2)), "cost": np.ones(3)}, r"cost (must have shape \[4\]|has 3)"),
        ({"reward": np.ones((4, 2)), "cost": list("abcd")}, "cost must"),
        ({"reward": np.ones((4, 2)), "cost": None}, "cost must"),
        ({"reward": np.ones((4, 2)), "cost": torch.ones(4, device="meta")}, "cost is on meta"),
    ],
)
def test_mistakes_are_named(given, message):
    for call in (rra.returns, lambda *args: rra.episode_returns(*args, [4])):
        with pytest.raises((ValueError, TypeError), match=message):
            call(BILL, given)


def test_a_plain_objective_on_a_vector_reward_says_what_to_write():
    with pytest.raises(ValueError, match=r'of\("reward\[0\]'):
        rra.returns("total()", {"reward": np.ones((4, 3, 2))})
    with pytest.raises(ValueError, match=r'of\("reward\[0\]'):
        rra.episode_returns("total()", np.ones((4, 1)), [4])
