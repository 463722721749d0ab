"""The law checker, and which aggregators can run forwards."""

import numpy as np
import pytest
import torch

import rra
from rra import Aggregator
from tests.definitions import DEFINITIONS


def _longest_rise(r, s):
    ending = torch.maximum(r, r + s[0])
    return ending, torch.maximum(ending, s[1])


def _late_discount(r, s):
    return s[0] + 1, r + torch.where(s[0] > 200, 0.5, 1.0) * s[1]


def _discounted(**more):
    return Aggregator((0.0, 1.0), lambda r, s: (r + 0.5 * s[0], 0.5 * s[1]), lambda s: s[0], **more)


FORWARDS = {
    "a discount, unaided": Aggregator(1.0, lambda r, s: r * r + 0.9 * s),
    "a moving average": Aggregator(0.0, lambda r, s: s + 0.1 * (r - s)),
    "the first gain": Aggregator(0.0, lambda r, s: torch.where(r > 0, r, s)),
    "the same reversed": Aggregator((-np.inf, -np.inf), _longest_rise, lambda s: s[1]),
    "with forward": _discounted(forward=lambda s, r: (s[0] + s[1] * r, 0.5 * s[1])),
    "with merge": _discounted(merge=lambda a, b: (a[0] + a[1] * b[0], a[1] * b[1])),
}


@pytest.mark.parametrize("text", DEFINITIONS)
def test_built_ins_keep_the_laws(text):
    laws = rra.check_laws(rra.parse(text))
    assert laws
    assert laws.runs_forwards
    assert laws.order_free == (not text.startswith(("dsum", "dmax", "dmin", "max_drawdown")))


@pytest.mark.parametrize("name", FORWARDS)
def test_a_users_aggregator_runs_forwards(name):
    objective, rewards = FORWARDS[name], np.random.default_rng(1).normal(size=12)
    right = [objective(rewards[:count]) for count in range(1, 13)]
    assert rra.signals(objective, rewards).cumsum() == pytest.approx(right)
    assert rra.check_laws(objective)


@pytest.mark.parametrize(
    "objective",
    [
        Aggregator(0.0, lambda r, s: r + torch.tanh(s)),
        Aggregator((0.0, 0.0), _late_discount, lambda s: s[1]),
        rra.agg.max() + 1e-30 * Aggregator(0.0, lambda r, s: r + torch.tanh(s)),
    ],
)
def test_order_is_never_assumed_to_be_free(objective):
    assert not rra.check_laws(objective).runs_forwards
    with pytest.raises(ValueError, match=r'method="suffix" only.*`forward` or `merge`'):
        rra.PPO("CartPole-v1", objective)
    assert rra.PPO("CartPole-v1", objective, method="suffix").learn(64).steps == 64


def test_a_wrong_merge_is_caught():
    objective = _discounted(merge=lambda a, b: (a[0] + b[0], a[1] * b[1]))
    assert "forward or merge agrees with update" in rra.check_laws(objective).broken
    with pytest.raises(ValueError, match="disagrees with `update`"):
        rra.signals(objective, np.ones(3))


def test_bounds_and_nan_are_caught_within_the_rewards_range():
    objective = Aggregator(0.0, lambda r, s: r + s, torch.sqrt, names="sum", bounds=[(0, None)])
    laws = rra.check_laws(objective)
    assert not laws
    assert set(laws.broken) == {"sum stays within its bounds", "the value is a number"}
    assert "on the rewards" in str(laws)
    assert rra.check_laws(objective, low=0)
