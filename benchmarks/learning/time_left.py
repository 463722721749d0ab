"""A small case in which the steps left, as an input, keep TD3 from learning `min()`."""

from unittest.mock import patch

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import rra
from rra.agents.acting.evaluation import margin
from rra.targets.methods import EpisodeMethod, Method

SEEDS, STEPS = range(20), 20_000
SETTINGS = {"net_arch": [32, 32], "batch_size": 64, "n_steps": 3, "warm_up": 0}


class Drift(gymnasium.Env):
    """An action tilts a track, on which a cart rolls. Running off costs 1; all else is free."""

    observation_space, action_space = Box(-5, 5, (3,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.tilt = self.np_random.uniform(-0.3, 0.3, 3)
        return np.float32([self.place, self.speed, self.tilt]), {}

    def step(self, action):
        self.tilt = min(max(self.tilt + 0.1 * action[0], -1), 1)
        self.speed += 0.03 * self.tilt
        self.place += 0.03 * self.speed
        off = bool(abs(self.place) > 1)
        return np.float32([self.place, self.speed, self.tilt]), -float(off), off, False, {}


def report(name, method):
    env = gymnasium.wrappers.TimeLimit(Drift(), 1000)
    agents = (rra.TD3(env, "min()", seed=seed, method=method, **SETTINGS) for seed in SEEDS)
    values = np.array([agent.learn(STEPS).evaluate(10).value for agent in agents])
    print(f"| {name} | {values.mean():.2f} ± {margin(values):.2f} |", flush=True)


if __name__ == "__main__":
    with patch.object(EpisodeMethod, "retimed", Method.retimed):
        report("auto, with only the real steps left", "auto")
    report("auto", "auto")
    report("suffix", "suffix")
