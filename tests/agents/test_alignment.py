"""Terminal values and calibration, in the learners."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TransformAction

import rra
from rra import agg
from tests.agents.toys import DEEP, LEARNERS, Script, actions_for, quick, same_weights, tabular

REPLAYING = ["DQN", "TD3", "SAC", "discrete SAC"]


def cycle(name):
    env = gymnasium.make("rra/Cycle-v0", gamma=0.9, max_episode_steps=20)
    return (
        TransformAction(env, lambda x: int(x[0] > 0), Box(-1, 1, (1,)))
        if name in ("TD3", "SAC")
        else env
    )


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("method", ["suffix", "episode"])
def test_a_terminal_value_ends_the_cycle(name, method):
    agent = quick(name, cycle(name), agg.dsum(0.9, terminal=20), method=method).learn(2000)
    assert agent.evaluate(1).returns.tolist() == [-2]


@pytest.mark.parametrize("name", DEEP)
@pytest.mark.parametrize("size", [1e6, 1e25])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_enormous_terminal_value_is_learned(name, size, sign):
    """Ending pays or costs 10 against it, and is rare enough to be missing from the first batch."""
    P = [[[(1, 0, sign, False)], [(0.9, 0, sign, False), (0.1, 0, 10 * sign, True)]]]
    env = gymnasium.wrappers.TimeLimit(tabular(name, P), 50)
    settings = {"learning_starts": 2} if name in REPLAYING else {}
    agent = quick(name, env, agg.dsum(0.9, terminal=-sign * size), **settings).learn(3000)
    assert all(each.isfinite().all() for each in agent.networks.parameters())
    assert (agent.evaluate(10).lengths.min() == 50) == (sign > 0)


def test_a_terminal_value_past_float32_is_refused():
    with pytest.raises(ValueError, match="too much for a float32 network"):
        rra.DQN("CartPole-v1", agg.dsum(0.9, terminal=-1e40))


class Numbered(gymnasium.Env):
    """Random rewards and lengths. It observes the episode's number, and the step."""

    observation_space, action_space = Box(0, 1e6, (2,)), Discrete(2)

    def __init__(self, log, longest):
        self.log, self.longest = log, longest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rewards = self.np_random.integers(-2, 3, self.np_random.integers(1, self.longest + 1))
        self.number, self.time = len(self.log), 0
        self.log.append([self.rewards, False])
        return np.array([self.number, 0], "f"), {}

    def step(self, action):
        self.time += 1
        self.log[self.number][1] = ended = self.time == len(self.rewards)
        flags = ended and self.number % 2 == 0, ended and self.number % 2 == 1
        return np.array([self.number, self.time], "f"), self.rewards[self.time - 1], *flags, {}


@pytest.mark.parametrize(("gamma", "method"), [(0.8, "suffix"), (0.8, "episode"), (1, "auto")])
@pytest.mark.parametrize(
    ("lanes", "capacity", "longest", "fillers"),
    [(1, 1000, 1, False), (3, 1000, 9, False), (3, 45, 9, True), (2, 8, 30, False)],
)
def test_each_sample_has_its_own_episodes_shift(gamma, method, lanes, capacity, longest, fillers):
    log, seen = [], set()

    def make():
        return Numbered(log, longest)

    env = VectorWrapper(SyncVectorEnv([make] * lanes)) if fillers else make
    settings = {"n_envs": lanes, "buffer_size": capacity, "n_steps": 2, "calibration_updates": 3}
    agent = quick(
        "DQN", env, agg.dsum(gamma), method=method, calibrate=True, rank_by=agg.max(), **settings
    )

    def inspect(progress):
        calibrated = bool(len(agent.calibrator.values))
        assert progress.steps >= 150 or not calibrated
        windows = agent._replay.sample(64, np.random.default_rng(0))
        for k in range(2) if windows else ():
            inside = ~windows.last[:k].any(axis=0)
            for (number, time), signal in zip(
                windows.states[k, inside, :2].astype(int),
                windows.signals[k, inside, 0],
                strict=True,
            ):
                rewards, ended = log[number]
                assert ended or not calibrated
                right = agent.calibrator.add(rewards) if calibrated else rewards
                assert signal == pytest.approx(right[time], abs=1e-5)
                seen.add(calibrated)

    agent.learn(300, inspect)
    stored = agent._replay._stored
    raw = [log[number][0][time] for number, time in stored.states[stored.valid, :2].astype(int)]
    assert stored.signals[stored.valid, 0].tolist() == raw
    assert seen == {False, True}


def test_the_fit_is_on_the_episodes_that_the_replay_holds():
    log = []
    settings = {"n_envs": 2, "buffer_size": 60, "calibration_start": 1, "calibration_updates": 7}
    agent = quick("DQN", lambda: Numbered(log, 9), "dsum(0.8)", calibrate=True, **settings).learn(
        400
    )
    stored, right = agent._replay._stored, rra.Calibrator(0.8)
    held = (log[number] for number in set(stored.states[stored.valid, 0].astype(int)))
    right.fit([rewards for rewards, ended in held if ended])
    assert agent.calibrator.targets == pytest.approx(right.targets)
    assert agent.n_updates == (400 - 40) // 2 + 1 + 7


@pytest.mark.parametrize("name", REPLAYING)
def test_calibration_makes_a_short_sighted_learner_wait(name, tmp_path):
    """1 now, or 3 two steps later."""
    wait = [[[(1, 2, 0, False)]] * 2, [[(1, 0, 3, True)]] * 2]
    P = [[[(1, 0, 1, True)], [(1, 1, 0, False)]], *wait]
    settings = {"calibration_updates": 300, "min_slope": 1, "learning_starts": 400}
    plain = quick(name, tabular(name, P), "dsum(0.3)", **settings).learn(1000)
    agent = quick(name, tabular(name, P), "dsum(0.3)", calibrate=True, **settings).learn(1000)
    assert [each.evaluate(1).returns.item() for each in (plain, agent)] == [1, 3]
    assert agent.evaluate(1).value == pytest.approx(0.27)
    agent.save(tmp_path)
    loaded = rra.load(tmp_path, tabular(name, P))
    assert same_weights(agent, loaded)
    assert loaded.learn(600).evaluate(1).returns.item() == 3


def test_the_switch_waits_for_a_finished_episode():
    env = Script([1.0] * 200, actions_for("DQN"))
    agent = quick("DQN", env, "dsum(0.9)", n_envs=1, calibrate=True, calibration_updates=1)
    assert not len(agent.learn(199).calibrator.values)
    assert agent.learn(1).calibrator.values.tolist() == [200]


@pytest.mark.parametrize("text", ["max()", "dmax(0.9)", "2*dsum(0.9)", "dsum(0.9, terminal=1)"])
def test_only_a_plain_sum_is_calibrated(text):
    with pytest.raises(ValueError, match="needs a plain dsum"):
        rra.DQN("CartPole-v1", text, calibrate=True)


def test_an_episode_that_cannot_be_ranked_is_named():
    agent = quick(
        "DQN", Script([1.0], Discrete(2)), "dsum(0.9)", calibrate=True, rank_by="top_k(2)"
    )
    with pytest.raises(rra.TrainingError, match=r"rank_by='top_k\(2\)' .* at step 2,"):
        agent.learn(10)
