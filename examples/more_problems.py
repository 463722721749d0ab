"""Four more applied problems, in the form of those in problems.py.

Each reference is the best of a family of rules that a practitioner would try, chosen on some
episodes and scored on others. `python more_problems.py` prints them.
"""

import itertools
import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import rra


class Reservoir(gymnasium.Env):
    """Ten years of water supply, ten days at a time. The reward is the water delivered."""

    objective, steps = "min()", 360
    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(0, 2, (1,))
    capacity, periods_a_year = 10.0, 36

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.period, self.wetness, self.stored = 0, 0.0, self.capacity / 2
        return self._observe(), {}

    def _observe(self):
        self.wetness = 0.8 * self.wetness + 0.2 * self.np_random.normal()
        angle = 2 * math.pi * self.period / self.periods_a_year
        self.inflow = (1 + 0.8 * math.sin(angle)) * math.exp(self.wetness)
        return np.float32([self.stored, self.inflow, math.sin(angle), math.cos(angle)])

    def step(self, action):
        delivered = min(max(float(action[0]), 0.0), self.stored + self.inflow)
        self.stored = min(self.stored + self.inflow - delivered, self.capacity)
        self.period += 1
        return self._observe(), delivered, False, False, {}

    def idle(self, seen):
        """Lets the river run through."""
        return [min(seen[1], 2.0)]

    def reference(self):
        """The best hedging rule: a firm yield, cut back as the reservoir empties."""

        def rule(firm, share):
            return lambda seen: [min(firm, seen[1] + share * seen[0])]

        return best_rule(self, rule, np.arange(0.6, 1, 0.025), [0.15, 0.2, 0.3, 0.5, 1])


class Autoscaler(gymnasium.Env):
    """A day of web traffic, five minutes at a time. The actions stop, keep or start one server."""

    objective, steps = "-2*max().of(overload) - mean().of(servers)", 288
    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.period, self.surge, self.servers = 0, 0.0, 10
        return self._observe(), {}

    def _observe(self):
        self.surge = 0.9 * self.surge + 0.06 * self.np_random.normal()
        angle = 2 * math.pi * self.period / self.steps
        self.load = (10 - 6 * math.cos(angle)) * math.exp(self.surge)
        return np.float32([self.servers, self.load, math.sin(angle), math.cos(angle)])

    def step(self, action):
        self.servers = min(max(self.servers + int(action) - 1, 1), 40)
        self.period += 1
        seen, overload = self._observe(), max(self.load - self.servers, 0.0)
        return seen, -overload, False, False, {"overload": overload, "servers": self.servers}

    def idle(self, seen):
        return 1

    def reference(self):
        """The best rule that tracks a multiple of the load, plus a margin."""

        def rule(factor, margin):
            return lambda seen: 1 + np.sign(round(factor * seen[1] + margin) - seen[0])

        return best_rule(self, rule, np.arange(1, 1.55, 0.1), range(-3, 3))


class Infusion(gymnasium.Env):
    """A drug that acts with a lag, in a patient whose clearance drifts. The action is its rate."""

    objective, steps = "-max().of(abs(level - 1))", 240
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(0, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.plasma, self.level, self.drift = 1.0, 1.0, 0.0
        return np.float32([self.plasma, self.level]), {}

    def step(self, action):
        self.drift = 0.95 * self.drift + 0.1 * self.np_random.normal()
        rate = min(max(float(action[0]), 0.0), 3.0)
        self.plasma += 0.1 * (rate - math.exp(self.drift) * self.plasma)
        self.level += 0.2 * (self.plasma - self.level) + 0.01 * self.np_random.normal()
        seen = np.float32([self.plasma, self.level])
        return seen, -abs(self.level - 1), False, False, {"level": self.level}

    def idle(self, seen):
        """The standard rate."""
        return [1.0]

    def reference(self):
        """The best linear feedback."""

        def rule(*gains):
            return lambda seen: [1 + np.dot(gains, 1 - seen)]

        return best_rule(self, rule, [4, 8, 12, 16], [0, 8, 16, 24, 32])


class Fishery(gymnasium.Env):
    """A stock with logistic growth and good and bad years. The action is the year's quota."""

    objective, steps = "mean() - std()", 200
    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(16)
    capacity, growth = 100.0, 0.4

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = 0.7 * self.capacity
        return np.float32([self.stock]), {}

    def step(self, action):
        catch = min(float(action), self.stock)
        left = self.stock - catch
        grown = left + self.growth * left * (1 - left / self.capacity)
        self.stock = grown * math.exp(0.1 * self.np_random.normal() - 0.005)
        return np.float32([self.stock]), catch, False, False, {}

    def idle(self, seen):
        return 0

    def reference(self):
        """The best harvest control rule: a full quota, cut back linearly below a trigger."""

        def rule(quota, trigger, closure):
            return lambda seen: round(
                quota * np.clip((seen[0] - closure) / (trigger - closure), 0, 1)
            )

        return best_rule(self, rule, range(6, 11), [25, 30, 35, 40, 50], [0, 10, 20])


def value(env, rule, seeds):
    """The objective's mean over these episodes, under a rule from an observation to an action."""
    objective, values = rra.parse(env.objective), []
    for seed in seeds:
        seen, steps = env.reset(seed=seed)[0], []
        for _ in range(env.steps):
            seen, reward, _, _, info = env.step(rule(seen))
            steps.append(info | {"reward": reward})
        values.append(objective({name: [step[name] for step in steps] for name in steps[0]}))
    return np.mean(values)


def best_rule(env, family, *grids):
    """The value of the family's best rule, for parameters from these grids."""
    rules = itertools.starmap(family, itertools.product(*grids))
    best = max(rules, key=lambda rule: value(env, rule, range(40)))
    return value(env, best, range(40, 440))


if __name__ == "__main__":
    for env in Reservoir(), Autoscaler(), Infusion(), Fishery():
        idle, best = value(env, env.idle, range(400)), env.reference()
        print(f"{type(env).__name__}, {env.objective}: {best:.3f}; doing nothing, {idle:.3f}")
