import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rra
from rra import agg
from tests.definitions import DEFINITIONS, cases, random_composition

REWARDS = [3.0, -1.0, 4.0]
RMS = rra.Aggregator(
    init=(0.0, 0.0),
    update=lambda r, s: (s[0] + 1, s[1] + r * r),
    post=lambda s: torch.sqrt(s[1] / s[0]),
    names=("count", "squares"),
    bounds=((1, None), (0, None)),
)


@pytest.mark.parametrize("case", cases("folds"), ids=lambda case: case["objective"])
def test_cases(case):
    value = rra.parse(case["objective"])(case["rewards"])
    assert type(value) is float
    assert value == pytest.approx(case["value"], rel=1e-7, abs=1e-12)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.integers(0, 10**6), st.lists(st.integers(-40, 60), min_size=1, max_size=9))
def test_compositions_match_their_definitions_and_round_trip(seed, rewards):
    text, definition = random_composition(np.random.default_rng(seed), depth=3)
    objective, rewards = rra.parse(text), np.array(rewards) / 32
    assert objective(rewards) == pytest.approx(definition(rewards), rel=1e-7, abs=1e-9)
    assert rra.parse(str(objective)) == objective


@pytest.mark.parametrize("text", ["dsum(0.9)", "sharpe()", "worst_mean(3)"])
def test_a_long_episode(text):
    rewards = np.random.default_rng(0).normal(size=5000)
    assert rra.parse(text)(rewards) == pytest.approx(DEFINITIONS[text](rewards))


def test_a_users_own():
    assert RMS(REWARDS) == pytest.approx(math.sqrt(26 / 3))
    assert (RMS.size, RMS.names, RMS.init) == (2, ("count", "squares"), (0, 0))
    assert RMS.bounds == ((1, math.inf), (0, math.inf))
    assert RMS(torch.tensor(REWARDS, requires_grad=True)) == RMS(REWARDS)


def test_update_and_post_take_tensors_with_gradients():
    statistic = torch.tensor([2.0, 23.0], requires_grad=True)
    value = RMS.post(RMS.update(2.0, statistic))
    value.backward()
    assert value.item() == 3
    assert statistic.grad.tolist() == pytest.approx([-0.5, 1 / 18])


@pytest.mark.parametrize(
    ("objective", "names"),
    [
        (agg.mean() / agg.std(), ("count", "sum", "squares")),
        (agg.variance() + RMS + agg.total() + agg.dsum(1), ("count", "sum", "squares")),
        (agg.sharpe() - agg.sortino(), ("count", "sum", "squares", "downside")),
        (agg.max() + agg.top_k(2) + agg.top_k(3), ("max", "max2", "max3")),
        (agg.dsum(0.9) + agg.dsum(0.8) + agg.dsum(0.9), ("dsum", "dsum_2")),
        (agg.mean() + agg.mean().map_rewards(abs), ("count", "sum", "sum_2")),
        (agg.variance() + agg.total().map_rewards(lambda r: r**2), ("count", "sum", "squares")),
    ],
    ids=str,
)
def test_equal_statistics_are_shared(objective, names):
    assert objective.names == names


def test_statistics_that_read_each_other_or_repeat_keep_their_places():
    alternating = rra.Aggregator((0.0, 0.0), lambda r, s: (r + s[1], s[0]), lambda s: s[0] - s[1])
    twice = rra.Aggregator((0.0, 0.0), lambda r, s: (r + s[0], r + s[1]), lambda s: s[0] * s[1])
    assert (alternating + alternating).size == twice.size == 2
    assert (alternating + twice)(REWARDS) == 8 + 36


def test_arithmetic():
    mean, top = agg.mean(), agg.max()
    objective = np.float64(2) * (1 - mean) ** 2 / 4 + -top + 2**mean + abs(agg.min()) + 8 / top
    assert objective(REWARDS) == 0.5 - 4 + 4 + 1 + 2
    assert agg.minimum(top, 3.5)(REWARDS) == 3.5
    assert agg.stack(mean, top)(REWARDS) == (2, 4)
    assert mean != top
    assert len({mean + top, agg.mean() + agg.max()}) == 1


def test_a_ratio_is_zero_where_its_denominator_is():
    assert (agg.mean() / agg.std())([0.1] * 1000) == 0
    assert agg.sortino()([1.0, 2.0]) == 0


def test_numpy_functions_and_casts_are_traced():
    def update(r, s):
        return s + np.where(r > 0, np.clip(r, 0, 3.5), 0) + (r < 0).to(r.dtype)

    assert rra.Aggregator(0.0, update)(REWARDS) == 7.5


def test_too_few_rewards():
    assert agg.top_k(4)(REWARDS) == -math.inf
    assert agg.bottom_k(4)(REWARDS) == math.inf
    assert agg.dsum(0.5, terminal=7)([]) == 7


def test_a_deep_objective_can_be_copied():
    objective = agg.worst_mean(256) + RMS
    duplicate = copy.deepcopy(objective)
    assert duplicate == objective
    assert duplicate(REWARDS) == objective(REWARDS)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda r, s: max(r, s), "torch.maximum"),
        (lambda r, s: r if r > 0 else s, "torch.where"),
        (lambda r, s: math.sqrt(r), "torch.sqrt"),
        (lambda r, s: torch.erfinv(r), "`erfinv` cannot be compiled: write it with"),
        (lambda r, s: torch.stack([r, s]).sum(), "`stack` cannot be compiled: keep each"),
        (lambda r, s: torch.maximum(r, 0.0), r"torch.clamp\(x, min=0\)"),
        (lambda r, s: r.to(torch.int64), "torch.floor"),
        (lambda r, s: r % 2, "torch.floor"),
        (lambda r, s: s[0], "init as a tuple"),
        (lambda r, s: None, "NoneType"),
    ],
)
def test_what_cannot_be_compiled_is_named_with_what_to_write(update, message):
    with pytest.raises(TypeError, match=message):
        rra.Aggregator(0.0, update)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rra.Aggregator((0.0, 0.0), lambda r, s: r, lambda s: s[0]), "must return 2"),
        (lambda: rra.Aggregator((0.0, 0.0), lambda r, s: s), "post must say"),
        (lambda: rra.Aggregator(math.nan, lambda r, s: s), "init must be"),
        (lambda: rra.Aggregator(0.0, lambda r, s: s, names=("a", "b")), "names has 2"),
        (lambda: rra.Aggregator(0.0, lambda r, s: s, bounds=[(1, 0)]), "low < high"),
        (lambda: agg.dsum(1.5), "gamma must be between 0 and 1, not 1.5"),
        (lambda: agg.top_k(257), "from 1 to 256"),
        (lambda: agg.top_k(2.5), "whole number"),
        (lambda: agg.logsumexp(0), "beta"),
        (lambda: agg.pooled(agg.max()), "'max' of max"),
        (lambda: agg.mean() * math.inf, "finite numbers"),
        (lambda: agg.mean()([[1.0, 2.0]]), r"shape \[T\]"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
