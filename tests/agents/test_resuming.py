"""A training that is stopped, saved and loaded, against one that is not."""

import gymnasium
import numpy as np
import pytest
from torch import nn

import rra
from tests.agents.toys import quick, same_weights

PRICES = np.exp(np.random.default_rng(0).normal(0, 0.01, (200, 2)).cumsum(axis=0))
CALIBRATED = {"calibrate": True, "calibration_updates": 20, "buffer_size": 150}


def own(name, **arguments):
    return lambda: gymnasium.make(f"rra/{name}-v0", max_episode_steps=23, **arguments)


def with_dropout(inputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Dropout(0.2), nn.Tanh())


@pytest.mark.parametrize(
    ("name", "env", "objective", "settings"),
    [
        ("QLearning", own("PositiveMDP"), "dmax(0.9) + sharpe()", {}),
        ("DQN", own("PositiveMDP"), "dsum(0.9)", CALIBRATED),
        ("A2C", own("Portfolio", prices=PRICES, lag=1), "sharpe()", {"network": with_dropout}),
        ("PPO", own("Wind"), "mean() - variance()", {"n_envs": 2}),
        ("PPO", lambda: gymnasium.make_vec("rra/PositiveMDP-v0", 2), "max()", {}),
        ("TD3", own("RegimeMarket"), "sharpe() + mean()", {"n_steps": 2, "warm_up": 0.05}),
        ("SAC", own("Wind"), "dsum(0.9)", CALIBRATED),
    ],
)
def test_it_goes_on_bit_for_bit(name, env, objective, settings, tmp_path):
    unbroken, agent = (quick(name, env(), objective, seed=3, **settings) for _ in range(2))
    unbroken.learn(400)
    for stop in (1, 90, 190, 270):
        agent.learn(agent.steps_left or 400, lambda progress, stop=stop: progress.steps < stop)
        for _ in range(2):  # the second time, it has had no chance to make its environments
            agent.save(tmp_path)
            agent = rra.load(tmp_path, env(), network=settings.get("network"))
    assert 0 < agent.steps_left <= 130
    assert same_weights(agent.learn(agent.steps_left), unbroken)
    assert agent.diagnose(2).totals.tolist() == unbroken.diagnose(2).totals.tolist()


def test_on_another_environment_the_episodes_begin_anew_and_the_replay_stays(tmp_path):
    quick("DQN", "CartPole-v1", "dsum(0.9)").learn(100).save(tmp_path)
    assert len(rra.load(tmp_path).learn(20)._replay) == 120


def test_the_replay_is_left_out_on_request_and_for_a_changed_environment(tmp_path):
    agent = quick("DQN", "CartPole-v1", "dsum(0.9)").learn(100)
    agent.save(tmp_path)
    changed = gymnasium.make("CartPole-v1", sutton_barto_reward=True)
    assert len(rra.load(tmp_path, changed).learn(20)._replay) == 20
    agent.save(tmp_path, resumable=False)
    assert len(rra.load(tmp_path).learn(20)._replay) == 20


def test_a_network_that_only_has_the_same_shapes_is_refused(tmp_path):
    quick("PPO", "CartPole-v1", "max()", network=with_dropout).save(tmp_path)
    with pytest.raises(ValueError, match="computes something else"):
        rra.load(tmp_path, network=lambda inputs: nn.Sequential(nn.Linear(inputs, 8), nn.ReLU()))
