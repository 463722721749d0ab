"""Small environments with known answers, and learners set up to be quick."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import rra

LEARNERS = ["QLearning", "DQN", "A2C", "PPO", "TD3", "SAC", "discrete SAC"]
DEEP = LEARNERS[1:]
CONTINUOUS = ["A2C", "PPO", "TD3", "SAC"]
DISCRETE = ["QLearning", "DQN", "A2C", "PPO", "discrete SAC"]
_OFF_POLICY = {"net_arch": [32], "batch_size": 32, "learning_starts": 40, "learning_rate": 1e-2}
QUICK = {
    "QLearning": {},
    "A2C": {"n_envs": 2, "n_steps": 4, "net_arch": [16], "learning_rate": 1e-2},
    "PPO": {"n_envs": 2, "n_steps": 16, "n_epochs": 4, "net_arch": [16], "learning_rate": 1e-2},
    "DQN": _OFF_POLICY | {"n_envs": 2, "target_update_interval": 20},
    "TD3": _OFF_POLICY | {"n_envs": 2, "tau": 0.3},
    "SAC": _OFF_POLICY | {"n_envs": 2, "tau": 0.3},
}


def quick(name, env, objective, **settings):
    name = name.removeprefix("discrete ")
    if isinstance(env, gymnasium.vector.VectorEnv):
        settings["n_envs"] = env.num_envs
    return getattr(rra, name)(env, objective, **QUICK[name] | settings)


def actions_for(name):
    return Box(-1, 1, (1,)) if name in ("TD3", "SAC") else Discrete(2)


class Script(gymnasium.Env):
    """Gives set rewards, whatever the actions. It observes the step, in a buffer that it reuses."""

    def __init__(self, rewards, action_space, terminated=True, truncated=False):
        self.rewards, self.action_space, self.flags = rewards, action_space, (terminated, truncated)
        self.observation_space = Box(0, len(rewards), (1,), np.int64)
        self.step_count, self.actions = np.zeros(1, np.int64), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count[0] = 0
        return self.step_count, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        self.step_count += 1
        last = self.step_count[0] == len(self.rewards)
        return (
            self.step_count,
            self.rewards[self.step_count[0] - 1],
            *(x and last for x in self.flags),
            {},
        )


def noisy(name):
    """An environment with random starts, that the learner can take."""
    return {"QLearning": "FrozenLake-v1", "TD3": "Pendulum-v1", "SAC": "Pendulum-v1"}.get(
        name, "CartPole-v1"
    )


def tabular(name, P):
    """For a continuous learner, the action's sign chooses."""
    env = gymnasium.make("rra/Tabular-v0", P=P)
    if name in ("TD3", "SAC"):
        return gymnasium.wrappers.TransformAction(env, lambda x: int(x[0] > 0), Box(-1, 1, (1,)))
    return env


def same_weights(left, right):
    ours, theirs = left.snapshot().tensors, right.snapshot().tensors
    return ours.keys() == theirs.keys() and all(
        np.array_equal(ours[k], theirs[k], equal_nan=True) for k in ours
    )
