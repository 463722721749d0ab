"""A table whose rewards are tuples, as a single and as a vector environment."""

import gymnasium
import numpy as np
import pytest

import rra_envs  # noqa: F401

P = [
    [[(1, 1, (1, -2), False)], [(1, 0, (0, 5), True)]],
    [[(1, 0, (3, 4), True)], [(1, 1, (0, 0), False)]],
]


@pytest.mark.filterwarnings("error")
def test_a_step_gives_an_array_in_the_reward_space():
    env = gymnasium.make("rra/Tabular-v0", P=P)
    env.reset(seed=0)
    reward = env.step(0)[1]
    assert reward.tolist() == [1, -2]
    assert reward in env.unwrapped.reward_space
    assert env.unwrapped.reward_space == gymnasium.spaces.Box(
        np.array([0.0, -2]), np.array([3.0, 5]), dtype=np.float64
    )
    rebuilt = gymnasium.make("rra/Tabular-v0", **env.unwrapped.arguments())
    assert rebuilt.unwrapped.P == env.unwrapped.P


def test_the_vector_form_gives_zeros_on_a_reset():
    envs = gymnasium.make_vec("rra/Tabular-v0", 2, P=P)
    envs.reset(seed=0)
    assert envs.reward_space.shape == (2,)
    assert envs.step([0, 1])[1].tolist() == [[1, -2], [0, 5]]
    assert envs.step([0, 0])[1].tolist() == [[3, 4], [0, 0]]
