"""No learner takes, or counts on, an action that its environment has ruled out."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import DictInfoToList

import rra
from rra.agents.sampling.masks import ActionMask
from tests.agents.toys import DISCRETE, quick


class Menu(gymnasium.Env):
    """Action a pays a, for three steps. Each allows two of the five, and the end allows none."""

    observation_space, action_space = Discrete(4), Discrete(5)

    def __init__(self, kind="info"):
        self.kind, self.mask = kind, np.zeros(5, np.int8)
        if kind == "observation":
            self.observation_space = Dict({"time": Discrete(4), "action_mask": MultiBinary(5)})

    def _seen(self):
        self.mask[:] = 0
        self.mask[self.np_random.choice(5, 2 * (self.time < 3), replace=False)] = 1
        if self.kind == "observation":
            return {"time": self.time, "action_mask": self.mask}, {}
        return self.time, {"action_mask": self.mask} if self.kind == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._seen()

    def step(self, action):
        assert self.mask[action], "a masked action"
        regret, self.time = np.flatnonzero(self.mask)[-1] - action, self.time + 1
        observation, info = self._seen()
        return observation, float(action), self.time == 3, False, info | {"regret": regret}


class MenuWithMethod(Menu):
    def __init__(self):
        super().__init__("method")

    def action_masks(self):
        return self.mask.astype(bool).tolist()


KINDS = {"info": Menu, "method": MenuWithMethod, "observation": lambda: Menu("observation")}


@pytest.mark.parametrize("name", DISCRETE)
@pytest.mark.parametrize("objective", ["dsum(0.9)", "total()"])
def test_every_learner_finds_the_best_allowed_action(name, objective):
    evaluation = quick(name, Menu, objective).learn(5000).evaluate(50)
    assert evaluation.score("total().of(regret)").value < 0.3


@pytest.mark.parametrize("name", ["QLearning", "DQN"])
def test_a_target_counts_on_allowed_actions_only(name):
    """The larger of two of 0 to 4 is 3 on average, and not 4."""
    agent = quick(name, Menu, "dsum(0.9)", n_envs=8).learn(20_000)
    state = np.array([[1, 0, 0, 0, 1, 1, 0, 0, 0]], np.float32)
    if name == "DQN":
        found = agent.critic(torch.from_numpy(state))[0, 1].item()
    else:
        found = agent.table.values[agent.table.find(state)[0], 1, 0]
    assert found == pytest.approx(1 + 3 * (0.9 + 0.81), abs=0.4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrap", [VectorWrapper, DictInfoToList])
def test_every_source_of_a_mask_in_every_autoreset_mode(kind, mode, wrap):
    makers = [lambda limit=limit: TimeLimit(KINDS[kind](), limit) for limit in (2, 9)]
    agent = quick("DQN", wrap(SyncVectorEnv(makers, autoreset_mode=mode)), "dsum(0.9)")
    assert agent.action_mask.counts == (5,)
    assert sorted(set(agent.learn(200).evaluate(4).lengths)) == [2, 3]


@pytest.mark.parametrize("kind", ["info", "method"])
def test_in_other_processes(kind):
    with rra.A2C(lambda: AsyncVectorEnv([KINDS[kind]] * 2), "dsum(0.9)") as agent:
        assert agent.learn(100).evaluate(2).lengths.tolist() == [3, 3]


def test_a_policy_never_acts_without_its_mask(tmp_path):
    quick("PPO", MenuWithMethod(), "max()").learn(32).save(tmp_path)
    policy, masks = rra.load(tmp_path).policy(), np.eye(5, dtype=int)
    assert [policy(0, None, {"action_mask": x}) for x in masks] == [0, 1, 2, 3, 4]
    assert policy(np.zeros(5, int), None, {"action_mask": masks}).tolist() == [0, 1, 2, 3, 4]
    for observation, info, message in [
        (0, None, r"got none.*env.action_masks\(\)"),
        (np.zeros(2, int), {}, "got none"),
        (0, {"action_mask": np.zeros(5)}, "allows no action"),
        (0, {"action_mask": [1, 1]}, "each of the 5 action values"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy(observation, None, info)
    with pytest.raises(
        ValueError, match="trained with action masks, and this environment has none"
    ):
        rra.load(tmp_path, Menu("none"))


def test_masks_can_be_ignored_and_an_agent_without_them_loads_so(tmp_path):
    quick("PPO", "Taxi-v4", "dsum(0.9)", use_action_masks=False).learn(32).save(tmp_path)
    assert rra.load(tmp_path).policy()(0) in range(6)
    assert rra.PPO("Taxi-v4", "dsum(0.9)").state_size == 506


@pytest.mark.parametrize("as_tuple", [False, True])
def test_several_entries_of_different_sizes(as_tuple):
    class Pair(gymnasium.Env):
        observation_space, action_space = Discrete(1), MultiDiscrete([2, 3])

        def reset(self, *, seed=None, options=None):
            mask = np.array([1, 0]), np.array([1, 1, 0])
            return 0, {"action_mask": mask if as_tuple else np.concatenate(mask)}

        def step(self, action):
            assert (action[0], action[1] < 2) == (0, True)
            return 0, float(action.sum()), True, False, {}

    assert quick("PPO", Pair, "total()").learn(400).evaluate(1).value == 1


def test_random_actions_are_uniform_over_those_allowed():
    mask, count = ActionMask(1, (4,)), 3000
    states = np.tile(np.float32([7, 1, 0, 1, 1]), (count, 1))
    uniform = torch.linspace(0, 1, count)[:, None]
    by_draw = mask.nth_allowed(torch.from_numpy(states), uniform, 4).numpy()
    for actions in (by_draw, mask.sample(states, np.random.default_rng(0))):
        assert np.bincount(actions[:, 0]) / count == pytest.approx(
            [1 / 3, 0, 1 / 3, 1 / 3], abs=0.03
        )
