"""The episode method's signals, against the objective's own value."""

import numpy as np
import pytest

import rra
from rra.targets.methods import automatic
from tests.definitions import random_composition

MIXED = [
    "dmax(0.8)",
    "dmin(0.3) - 2*dmax(0.3)",
    "dsum(0.9, terminal=4) + dmax(0.5) + 3",
    "dsum(0.9) - 0.5*variance() + max()",
    "total() + mean() / std()",
    "dsum(0.9)**2 + max_drawdown()",
]


def weighted_total(objective, rewards, terminated, time_limit):
    tracker, total = rra.Tracker(objective, 1, time_limit, on_policy=True), 0.0
    for episode in (
        [9.0, -9.0],
        rewards,
    ):  # the first may shape the second's signals, but not their total
        total = tracker.channels.offset
        for step, reward in enumerate(episode):
            weights, last = tracker.weights(), step == len(episode) - 1
            signals, features = tracker.step(
                [reward], [last and terminated], [last and not terminated]
            )
            assert np.isfinite(features).all()
            total += tracker.discounts.max() ** step * (weights * signals).sum()
    return total


@pytest.mark.parametrize("seed", range(len(MIXED) + 8))
def test_weighted_signals_add_up_to_the_objective(seed):
    random = np.random.default_rng(seed)
    leave_out = ("sharpe()", "sortino()", "top_k(3)", "bottom_k(2)")
    text = MIXED[seed] if seed < len(MIXED) else random_composition(random, 2, leave_out)[0]
    objective, rewards = rra.parse(text), 0.3 * random.normal(size=7) - 0.2
    time_limit = 10 if seed % 2 else None
    assert weighted_total(objective, rewards, True, time_limit) == pytest.approx(objective(rewards))
    cut = rra.returns(objective, rewards)[0]
    assert weighted_total(objective, rewards, False, time_limit) == pytest.approx(cut)


def test_a_discounted_extreme_never_overflows():
    tracker = rra.Tracker("dmax(0.5)")
    for _ in range(2000):
        signals, features = tracker.step([3.0], [False], [False])
    assert (signals.tolist(), features.tolist()) == ([[0]], [[6, 1]])


def test_a_mean_gives_a_steady_signal_under_a_time_limit():
    tracker = rra.Tracker("mean()", time_limit=4)
    signals = [tracker.step([r], [False], [r == 2])[0].item() for r in (8.0, 4.0, 12.0, 2.0)]
    assert signals == pytest.approx([2, 1, 3, 0.5])


def test_pooled_weights_give_the_differential_sharpe_ratio():
    tracker, random = rra.Tracker("sharpe()", 1000, time_limit=50), np.random.default_rng(0)
    for step in range(500):
        tracker.step(random.normal(0.5, 2, 1000), np.zeros(1000), np.full(1000, step % 50 == 49))
    mean, square = 0.5, 4.25
    gradient = np.array([-mean * square / 2, square, -mean / 2]) / (square - mean**2) ** 1.5
    assert tracker.weights()[0] == pytest.approx(gradient / 50, rel=0.05)
    assert tracker.feature_names == ("steps left",)


def test_a_filler_step_is_ignored():
    tracker = rra.Tracker("max()", 2)
    signals, _ = tracker.step([-3.0, 0.0], [0, 0], [0, 0], real=[True, False])
    assert signals[:, 0].tolist() == [-3, 0]
    assert tracker.step([-4.0, -4.0], [0, 0], [0, 0])[0][:, 0].tolist() == [0, -4]


def test_pooled_and_per_episode_terms_only_add():
    assert len(rra.Tracker("sharpe() - 2*max_drawdown()").discounts) == 4
    with pytest.raises(ValueError, match="can only be added"):
        rra.Tracker("sharpe() * max()")


@pytest.mark.parametrize(
    ("text", "method"),
    [
        ("dsum(0.9)", "suffix"),
        ("1 - dsum(0.9, terminal=3) / 2 + dsum(0.9).map_rewards(lambda r: r*r)", "suffix"),
        ("total()", "episode"),
        ("dsum(0.9) + dsum(0.8)", "episode"),
        ("dsum(0.9)**2", "episode"),
        ("dmax(0.9)", "episode"),
        ("sharpe()", "episode"),
    ],
)
def test_auto(text, method):
    assert automatic(rra.parse(text))[0] == method


def test_memory_can_be_set_after_the_first_step():
    trained, fresh = rra.Tracker("sharpe()"), rra.Tracker("sharpe()")
    for tracker, rewards in ((trained, [1.0, 3.0]), (fresh, [5.0, -9.0])):
        for reward in rewards:
            tracker.step([reward], [True], [False])
    assert (fresh.weights() != trained.weights()).all()
    fresh.memory = trained.memory
    assert (fresh.weights() == trained.weights()).all()
