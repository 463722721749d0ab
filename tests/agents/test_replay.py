"""The replay, against a plain list of all that happened."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import rra
from rra.agents.buffers.replay import Replay
from rra.agents.sampling.collector import Transition
from tests.agents.toys import Script


def play(seed, lanes, capacity, window, steps):
    """Each state is a number that no other has. Gives each step's successor and how it ended."""
    random, numbers = np.random.default_rng(seed), iter(range(1, 10**6))

    def fresh():
        return np.array([[next(numbers)] for _ in range(lanes)], np.float32)

    replay, history, states, ended = None, {}, fresh(), np.zeros(lanes, bool)
    for _ in range(steps):
        real = ~ended | (random.random(lanes) < 0.5)
        terminated, truncated = random.random((2, lanes)) < 0.15
        step = Transition(
            states, -states, 2.0 * states, fresh(), terminated & real, truncated | ~real, real
        )
        replay = replay or Replay(capacity, window, step)
        replay.add(step)
        ended = step.terminated | step.truncated
        for lane in np.flatnonzero(real):
            history[states[lane, 0]] = step.next_states[lane, 0], terminated[lane], truncated[lane]
        states = np.where(ended[:, None], fresh(), step.next_states)
        if random.random() < 0.05:
            replay.end_episodes()
            states, ended = fresh(), np.zeros(lanes, bool)
    return replay, history


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("lanes", "capacity", "window"), [(1, 1, 6), (3, 40, 3), (3, 1000, 3)])
def test_windows_follow_one_episode_as_far_as_they_can(seed, lanes, capacity, window):
    replay, history = play(seed, lanes, capacity, window, steps=60)
    windows = replay.sample(4000, np.random.default_rng(seed))
    for states, actions, signals, terminated, truncated, last in zip(
        *(x.reshape(len(x), -1).T.tolist() for x in windows[:-1]), strict=True
    ):
        for k in range(last.index(True) + 1):
            reached, *flags = history[states[k]]
            assert [actions[k], signals[k]] == [-states[k], 2 * states[k]]
            assert [terminated[k], truncated[k]] == flags
            assert terminated[k] or states[k + 1] == reached
            assert last[k] == (k == window - 1 or reached not in history)
    if capacity == 1000:
        counts = np.unique(windows.states[0], return_counts=True)[1]
        assert len(counts) == len(history)
        assert counts.var() < 1.5 * counts.mean()  # as Poisson's, so uniform


def test_a_state_is_stored_once():
    floats = np.zeros((1, 11), np.float32)
    step = Transition(floats, floats[:, :3], np.zeros((1, 1)), floats, *np.ones((3, 1), bool))
    assert sum(x.nbytes for x in Replay(10**6, 1, step)._stored) < 1.1 * 10**6 * 4 * (11 + 3 + 1)


def test_a_window_stops_before_an_action_that_the_policy_would_not_take():
    env = Script([1.0] * 4, Discrete(2))
    agent = rra.DQN(env, "dsum(0.5)", n_envs=1, n_steps=4, learning_starts=10**6).learn(400)
    windows = agent._replay.sample(200, np.random.default_rng(0))
    last = agent._batch_of(*windows).last.numpy()
    greedy = agent.deterministic_actions(windows.states[:-1].reshape(-1, 1)).reshape(4, -1)
    for lane, start in enumerate(windows.states[0, :, 0]):
        agrees = [*(greedy == windows.actions[..., 0])[1:, lane], False]
        assert last[:, lane].argmax() == min(agrees.index(False), 3 - start)
