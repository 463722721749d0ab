import math

import numpy as np
import pytest
from scipy.stats import spearmanr

import rra
from rra import agg
from tests.agents.toys import quick


def test_the_rank_correlation_is_spearmans():
    random = np.random.default_rng(0)
    episodes = [random.integers(-2, 3, random.integers(1, 30)) for _ in range(200)]
    found = rra.diagnose(episodes, 0.5)
    discounted = [np.polyval(each[::-1], 0.5) for each in episodes]
    assert found.discounted.tolist() == discounted
    right = spearmanr(list(map(sum, episodes)), discounted).statistic
    assert found.rank_correlation == pytest.approx(right)


def test_edge_cases_of_the_correlation():
    assert rra.diagnose([[0, 9], [1, 0]], 0.01).rank_correlation == pytest.approx(-1)
    assert rra.diagnose([[1, 9], [1, 0]], 0).rank_correlation == 0
    assert math.isnan(
        rra.diagnose([[0.1, 0.2, 0.3], [0.3, 0.2, 0.1], [0.2, 0.3, 0.1]], 0.5).rank_correlation
    )
    with pytest.raises(ValueError, match="two or more"):
        rra.diagnose([[1]], 0.5)
    with pytest.raises(ValueError, match="episode 1 has a reward"):
        rra.diagnose([[1], [np.nan]], 0.5)


@pytest.mark.parametrize(("terminal", "right"), [(0, 1), (11, -1)])
def test_a_run_shows_theorem_4(terminal, right, tmp_path):
    agent = quick("A2C", "CartPole-v1", agg.dsum(0.9, terminal), learning_rate=0).learn(400)
    found = agent.diagnose(5)
    assert len(found.totals) > 10
    assert found.rank_correlation == pytest.approx(right)
    points = found.plot(tmp_path / "plot.png").axes[0].collections[0].get_offsets()
    assert points.tolist() == np.column_stack([found.totals, found.discounted]).tolist()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert len(rra.diagnose(agent.evaluate(7), 0.9).totals) == 7


def test_theorem_1_term_by_term():
    given = {"largest_value": 36, "concentrability": 4}
    bound = rra.suboptimality_bound(0.75, longest_episode=10, bellman_loss=16, **given)
    assert (*bound, bound.total) == (240, 160, 360, 760)
    assert rra.suboptimality_bound(0.75, longest_episode=math.inf, **given) == (0, 0, math.inf)


@pytest.mark.parametrize("seed", range(10))
def test_theorem_1_holds_for_the_exact_discounted_values(seed):
    """On a chain of four states, where a policy may stop at any."""
    rewards, gamma = np.random.default_rng(seed).normal(size=(4, 2)), 0.6
    P = [
        [[(1, 0, stop, True)], [(1, (s + 1) % 4, go, s == 3)]]
        for s, (stop, go) in enumerate(rewards)
    ]
    solution = rra.solve(P, agg.dsum(gamma))
    state, total, policy, reward, ended = 0, 0, solution.policy(), None, False
    while not ended:
        ((_, state, reward, ended),) = P[state][policy(state, reward)]
        total += reward
    largest = abs(rewards).max() / (1 - gamma)
    bound = rra.suboptimality_bound(gamma, longest_episode=4, largest_value=largest)
    assert -1e-12 <= rra.solve(P, "total()").value - total <= bound.total


def test_episodes_of_several_quantities():
    episodes = [{"reward": [[0, 9], [4, 9]]}, {"reward": [[3, 0]]}]
    found = rra.diagnose(episodes, "dsum(0.5).of(reward[0])", against="total().of(reward[0])")
    assert (found.totals.tolist(), found.discounted.tolist()) == ([4, 3], [2, 3])
    assert found.rank_correlation == pytest.approx(-1)
    with pytest.raises(ValueError, match="name its parts"):
        rra.diagnose(episodes, 0.5)
