"""The dense signals, against their definition, and learning from them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import rra
from examples.more_problems import Reservoir
from rra.targets.methods import Training, choose_method
from rra.targets.tracker import SignalsAndInputs
from rra.targets.warm_up import Stage
from tests.agents.toys import Script, actions_for, quick, same_weights

LENGTH = 200


def stored(objective, rewards):
    """The rows that a learner keeps of these rewards, each as an episode's first."""
    tracker = SignalsAndInputs(objective, len(rewards))
    return np.float32(tracker.step(rewards, *np.zeros((2, len(rewards)), bool))[0])


def warmed_up(objective, recent, steps=900, setting=None, length=LENGTH):
    """The method, after so many of 1,000 steps. By 900, a sample is as long as an episode."""
    method = choose_method("episode", rra.parse(objective), length, Training(1, True, True))
    method.warm_up.observe(stored("min()", recent))
    method.warm_up.advance(Stage(steps, 1000, length), setting, np.random.default_rng(0))
    return method


def dense(method, rewards, exact=0.0):
    rows = torch.from_numpy(stored("min()", rewards))
    rows[:, 0] = exact
    return method.training_signals(rows, torch.zeros(len(rows), dtype=bool), True)[:, 0]


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_only_a_step_that_sets_an_extreme_counts(offset):
    method = warmed_up("min()", [offset + 5.0] * 10)
    above, level, below, far = dense(method, offset + np.array([9.0, 5.0, 4.0, 2.0]))
    assert above == level == 0 > below
    assert far == pytest.approx(3 * below)


def test_a_mean_gives_each_step_its_share_and_a_sum_stays_exact():
    rewards = np.array([-1.0, 2.0, 7.0])
    found = dense(warmed_up("mean() + 3*total()", [2.0] * 10), rewards.tolist())
    assert found.tolist() == pytest.approx((rewards - 2) / LENGTH + 3 * rewards)


@pytest.mark.parametrize("objective", ["mean() - max()", "worst_mean(3)", "-range()"])
def test_signals_give_the_slope_of_the_expected_objective(objective):
    """Of k independent rewards, as the chances of the three possible ones change."""
    random, values, size = np.random.default_rng(0), np.array([0.0, 1.0, 3.0]), 8
    chances, change = np.array([0.5, 0.4, 0.1]), np.array([-1.0, 0.0, 1.0])
    episodes = np.indices([3] * size).reshape(size, -1)
    method = warmed_up(objective, values.repeat([500, 400, 100]), setting=1, length=size)
    found, slopes, rows = [], [], torch.from_numpy(stored("min()", values))
    for _ in range(300):
        method.warm_up.advance(Stage(660, 1000, size), 1, random)
        found.append(
            size
            * method.warm_up.eased(rows[:, :1], rows, torch.tensor(False))[:, 0].numpy()
            @ change
        )
    for k in range(4, size + 1):  # the samples' sizes are spread evenly in their logarithm
        scores = rra.returns(objective, values[episodes[:k, :: 3 ** (size - k)]])[0]
        drawn = episodes[:k, :: 3 ** (size - k)]
        slopes.append(scores @ (chances[drawn].prod(0) * (change / chances)[drawn].sum(0)))
    expected = np.interp(size ** np.linspace(0.7, 1, 32), range(4, size + 1), slopes).mean()
    assert np.mean(found) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("objective", "arguments"),
    [("min()", {"setting": 0.5}), ("min()", {"length": 10}), ("max()", {}), ("-variance()", {})],
)
def test_the_exact_signals_have_the_last_word(objective, arguments):
    method = warmed_up(objective, [5.0], **arguments)
    assert dense(method, [9.0], exact=0.25).item() == 0.25
    assert method.warm_up.discount == 1


def test_only_means_and_worst_cases_may_keep_their_dense_signals():
    lasting = ["mean()", "min() + mean()", "-max()", "-range()", "bottom_k(40)", "worst_mean(10)"]
    lasting += ["-max_drawdown()", "logsumexp(-2)", "total() - max().of(abs(reward))"]
    brief = ["max()", "-min()", "range()", "top_k(3)", "min() + max()", "growth()", "mean()**2"]
    brief += ["min() - std()", "mean() / std()", "reach_avoid(reward, 1 - reward)"]
    assert [x for x in lasting + brief if warmed_up(x, [1.0]).warm_up.share] == lasting


@pytest.mark.parametrize("objective", ["total()", "sharpe()", "floor(total() / 2)"])
def test_sums_need_no_warm_up(objective):
    method = choose_method("auto", rra.parse(objective), LENGTH, Training(1, False, True))
    assert method.warm_up.advance(Stage(1, 1000, LENGTH), None, np.random.default_rng(0)) == 0


@pytest.mark.parametrize("lam", [None, 0.0, 0.7, 1.0])
def test_targets_are_the_lambda_returns_of_the_working_discount(lam):
    method, random = warmed_up("min()", [1.0]), np.random.default_rng(0)
    signals, values = (torch.from_numpy(random.normal(size=(50, 3, 1))) for _ in range(2))
    ends = {x: torch.from_numpy(random.random((50, 3)) < 0.1) for x in ("terminated", "truncated")}
    found = method.targets(signals, next_values=values, lam=lam, **ends)
    objective = rra.agg.dsum(1 - 1 / LENGTH)
    lam = float(method.warm_up.lam) if lam is None else lam
    expected = rra.statistics(objective, signals[..., 0], next_values=values, lam=lam, **ends)
    torch.testing.assert_close(found, expected)


def test_ppo_learns_a_minimum_over_a_long_episode_and_keeps_exploring():
    agent, shares = rra.PPO(Reservoir, Reservoir.objective, time_limit=Reservoir.steps), []

    def note(progress):
        shares.append(progress.diagnostics["std"] / np.exp(-0.5) / agent.progress_remaining)

    assert agent.learn(100_000, note).evaluate(10).value > 0.5  # the river alone gives 0.11
    assert min(shares) > 0.39


@pytest.mark.parametrize("name", ["PPO", "TD3"])
def test_a_run_that_stops_within_the_warm_up_resumes_exactly(name, tmp_path):
    straight, stopped = (quick(name, "rra/Wind-v0", "min() + mean()") for _ in range(2))
    stopped.learn(1600, lambda now: now.steps < 700).save(tmp_path)
    assert stopped.diagnostics["warm_up"] == 1
    resumed = rra.load(tmp_path)
    assert same_weights(straight.learn(1600), resumed.learn(resumed.steps_left))


def test_short_episodes_under_a_long_limit_have_no_warm_up():
    env = Script([1.0, 0.0], actions_for("TD3"), terminated=True)
    agent = quick("TD3", env, "min()", time_limit=1000, learning_starts=50).learn(60)
    assert agent.diagnostics["warm_up"] == 0
    assert agent.normalizer.weights.min() == 1


class Shortcut(gymnasium.Env):
    """It never ends. Action 0 pays 1 at once; action 1 pays nothing for two steps, and then 6."""

    observation_space, action_space = Box(0, 2, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        reward = [1.0 - action, 0.0, 6.0][self.place]
        self.place = (self.place + 1) % 3 if self.place or action else 0
        return np.float32([self.place]), reward, False, False, {}


@pytest.mark.parametrize(("objective", "best"), [("mean()", 1), ("mean() - variance()", 0)])
def test_a_task_with_no_end_is_learned_as_an_average(objective, best):
    policy = rra.PPO(Shortcut, objective).learn(20_000).policy()
    assert policy(np.float32([0]), None) == best
