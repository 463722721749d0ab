import gymnasium
import numpy as np
import pytest
from scipy import stats

import rra
from rra.agents.acting.evaluation import estimate
from rra.agents.sampling.episodes import Episode
from tests.definitions import cases


def episodes(seed, count=30):
    random = np.random.default_rng(seed)
    return [
        Episode({"reward": random.normal(0.3, 1, random.integers(2, 20))}, True)
        for _ in range(count)
    ]


def test_a_per_episode_objective():
    played = episodes(0)
    found, values = estimate(rra.agg.max(), played), [each.rewards.max() for each in played]
    assert found.values == pytest.approx(values)
    assert found.interval == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )
    assert found.returns == pytest.approx([each.rewards.sum() for each in played])
    assert found.lengths.tolist() == [len(each.rewards) for each in played]


def test_a_pooled_term_takes_all_episodes_together():
    played = episodes(0)
    rewards = np.concatenate([each.rewards for each in played])
    right = rewards.mean() / rewards.std() - 2 * np.mean([each.rewards.mean() for each in played])
    assert estimate(rra.parse("sharpe() - 2*mean()"), played).value == pytest.approx(right)


def test_a_pooled_interval_covers_the_truth():
    intervals = [estimate(rra.agg.sharpe(), episodes(seed)).interval for seed in range(300)]
    assert np.mean([low < 0.3 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.035)


def test_short_episodes_are_not_favoured():
    P = [[[(0.5, 0, 0, True), (0.5, 1, 0, False)]], [[(0.02, 0, 0, True), (0.98, 1, 0, False)]]]
    found = rra.QLearning(gymnasium.make("rra/Tabular-v0", P=P), "dsum(0.9)").evaluate(600)
    assert len(found.lengths) == 600
    assert (found.lengths == 1).mean() == pytest.approx(0.5, abs=0.06)


def test_a_policy_carries_a_batch_of_episodes():
    case = cases("mdps")[2]
    policy = (
        rra.QLearning(gymnasium.make("rra/Tabular-v0", P=case["P"]), "max()").learn(8000).policy()
    )
    with pytest.raises(ValueError, match="first call"):
        policy(0, 1.0)
    policy(np.array([0, 0, 0]))
    assert policy(np.array([1, 1, 0]), [0, 3, 3], first=[False, False, True])[:2].tolist() == [0, 1]
    assert policy(np.array([0, 0, 1]), [9, 9, 0], first=[True, True, False])[2] == 0
