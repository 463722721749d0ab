import gymnasium
import numpy as np
import pytest
import torch

import rra
from rra.targets.methods import choose_method
from tests.agents.toys import quick

LIMIT, WINDOW, COUNT = 50, 3, 20_000


def relabelled(objective, left):
    method = choose_method("auto", rra.parse(objective), LIMIT)
    states = torch.ones(WINDOW + 1, COUNT, 1 + len(method.scalings))
    states[..., -1] = left - torch.arange(WINDOW + 1)[:, None]
    uniform = (torch.arange(COUNT, dtype=torch.float64) + 0.5) / COUNT
    return states, *method.relabel_time(states, states[1:, :, -1] == 0, uniform)


def test_old_steps_get_any_number_of_steps_left_and_end_where_that_runs_out():
    real, states, truncated = relabelled("min()", 40)
    assert torch.equal(states[..., :-1], real[..., :-1])
    left = states[..., -1]
    shares = np.bincount(left[0].long()) / COUNT
    assert shares.tolist() == [0, *(0.015 + 0.25 * (x == 40) for x in range(1, LIMIT + 1))]
    assert torch.equal(left[1:], (left[:-1] - 1).clamp(min=0))
    assert torch.equal(truncated, left[1:] == 0)


@pytest.mark.parametrize(
    ("objective", "left"),
    [("min()", WINDOW), ("mean()", 40), ("dsum(0.9) + max()", 40), ("dmax(0.9)", 40)],
)
def test_the_time_stays_near_the_limit_or_where_another_feature_tells_it(objective, left):
    real, states, _ = relabelled(objective, left)
    assert torch.equal(states, real)


def test_a_choice_that_depends_on_the_time_left_is_still_learned():
    """Earn 1 a step, or take 3.5 and stop: the best is to wait until the last step."""
    table = [[[(1.0, 0, 1.0, False)], [(1.0, 0, 3.5, True)]]]
    env = gymnasium.make("rra/Tabular-v0", P=table, max_episode_steps=6)
    assert quick("DQN", env, "total()").learn(6000).evaluate(1).value == 8.5
