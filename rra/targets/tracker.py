"""The `episode` method, step by step, for a batch of environments."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rra.algebra import Aggregator, as_objective
from rra.algebra.fold import REWARD, unmarked
from rra.targets.channels import channels_of
from rra_kernels.cpu.backend import Cpu
from rra_kernels.launch import Layout
from rra_kernels.planning import Plan
from rra_kernels.reference import Function

Array = NDArray[np.float64]

_SHORTEST_MEMORY = 2000  # steps in the pooled average; later, a tenth of all
_TYPICAL_EPISODES = 32
_INPUTS = {
    "rewards": "float64",
    "elapsed": "float64",
    "easing": "float64",
    "terminated": "bool",
    "truncated": "bool",
}


class Tracker:
    """Turns rewards into signals that the ordinary Bellman equation can learn.

    Let the agent see `features` beside its observation. Give the critic an output for each channel,
    discounted by `discounts`; where that is 1, a time limit ends the sum. Then maximise their
    total under `weights()`. Most objectives have one channel, of weight 1.

    Args:
        objective: An aggregator that can run forwards, or its text.
        n_envs: How many episodes run side by side.
        time_limit: The most steps in an episode, if there is a limit.
        on_policy: Shape the signals of a mean, a variance and the like by recent episodes. An
            episode's total stays the same, and a policy gradient is much the better for it. But old
            signals then no longer fit new ones, so leave it off for a replay.
    """

    def __init__(
        self,
        objective: Aggregator | str,
        n_envs: int = 1,
        time_limit: int | None = None,
        on_policy: bool = False,
    ) -> None:
        self.channels = channels = channels_of(as_objective(objective), time_limit)
        self.discounts: Array = channels.discounts.copy()
        """[C]"""
        self.feature_names = channels.feature_names
        self.features: Array = np.tile(channels.first_features, (n_envs, 1))
        """[n_envs, F], for the next action: a new episode's, where the last step ended one."""
        self.elapsed = np.zeros(n_envs)
        self.memory: dict[str, Array] = {
            "largest": np.zeros(len(channels.extremes)),
            "totals": np.zeros(len(channels.pooled.statistics)),
            "typical": np.full(len(channels.averaged), np.nan),
            "episodes": np.zeros(()),
            "steps": np.zeros(()),
        }
        """What it has learned across episodes."""
        self._time_limit, self._on_policy = time_limit, on_policy
        self.easing = 0.0
        """How far per-episode terms give way to the mean of their values on each reward alone."""
        self._typical = np.tile(self.memory["typical"], (n_envs, 1))  # fixed for each episode
        self._initial = np.array(channels.scan.initial)
        self._state = np.tile(self._initial, (n_envs, 1))
        layouts = {name: Layout.contiguous(dtype, n_envs, 1) for name, dtype in _INPUTS.items()}
        layouts["typical"] = Layout.contiguous("float64", n_envs, len(channels.averaged))
        self._plan = Plan(
            channels.scan, layouts, (1, n_envs), "float64", Cpu(1), self._state.size > 0
        )
        self._reach = np.array([max(2, 1 / each.discount) for each in channels.extremes])
        alone = [each.update for each in channels.extremes]
        self._alone = Function([REWARD, *(each.variable for each in channels.extremes)], alone)
        self._pooled_post = Function(channels.pooled.variables, unmarked(channels.pooled.post))

    def step(
        self,
        rewards: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        real: ArrayLike = True,
    ) -> tuple[Array, Array]:
        """The signals [n_envs, C], and the features [n_envs, F] reached, before any reset.

        `real` is False where a vector environment spent the step on a reset, to be ignored.
        """
        rewards = np.ascontiguousarray(rewards, np.float64)
        flags = np.ascontiguousarray(terminated, bool), np.ascontiguousarray(truncated, bool)
        if not rewards.shape == flags[0].shape == flags[1].shape == self.elapsed.shape:
            shapes = ", ".join(str(list(x.shape)) for x in (rewards, *flags))
            raise ValueError(
                f"rewards and flags must have shape [{len(self.elapsed)}], not {shapes}"
            )
        count, size = len(self.discounts), len(self._initial)
        self.elapsed += 1
        output = np.empty((len(rewards), len(self.channels.scan.outputs[0])))
        inputs = rewards, self.elapsed, np.full_like(rewards, self.easing), *flags, self._typical
        self._plan.run([*inputs, output, self._state] if size else [*inputs, output])
        signals, features = output[:, :count], output[:, count + size :]
        ended = flags[0] | flags[1]
        filler = np.logical_not(real, out=np.empty_like(ended))
        if filler.any():
            signals[filler], features[filler] = 0, self.channels.first_features
            ended |= filler
        if self.channels.extremes:
            self.see(rewards[~filler])
            self.clip(features)
        if self.channels.pooled.statistics:
            self._pool(signals[~filler], ended[~filler], self.elapsed[~filler])
        self._state, self.features = output[:, count : count + size].copy(), features.copy()
        if ended.any():
            if self._on_policy and self.channels.averaged:
                self._note_typical(ended & ~filler)
            self.restart(ended)
        return signals, features

    def restart(self, which: Any = slice(None)) -> None:
        """Begins new episodes. `step` does this by itself where one ends."""
        self._state[which], self.elapsed[which] = self._initial, 0
        self.features[which] = self.channels.first_features
        self._typical[which] = self.memory["typical"]

    def _note_typical(self, finished: NDArray[np.bool_]) -> None:
        if finished.any():
            found = (
                self._state[finished][:, self.channels.averaged].sum(axis=0)
                / self.elapsed[finished].sum()
            )
            old, rate = self.memory["typical"], min(finished.sum() / _TYPICAL_EPISODES, 1)
            self.memory["typical"] = np.where(np.isnan(old), found, old + rate * (found - old))

    def see(self, rewards: Array) -> None:
        """Notes how large a reward can be to each discounted extreme."""
        alone = self._alone(rewards, *(each.empty for each in self.channels.extremes))
        sizes = [np.abs(each).max(initial=0) for each in alone]
        self.memory["largest"] = np.fmax(self.memory["largest"], sizes)

    def clip(self, numbers: Array) -> None:
        """Clips the discounted extremes, which come first, to where no reward can move them."""
        bound = self._reach * self.memory["largest"]
        numbers[:, : len(bound)] = numbers[:, : len(bound)].clip(-bound, bound)

    def _pool(self, signals: Array, ended: NDArray[np.bool_], elapsed: Array) -> None:
        memory, first = self.memory, len(self.discounts) - len(self.memory["totals"])
        gained = signals[:, first:]
        if self.discounts[first:].min() < 1:
            gained = gained * self.discounts[first:] ** (elapsed[:, None] - 1)
        # Episodes that start together end together: each step counts for its share of one.
        share = 1 / self._time_limit if self._time_limit else 0.0
        episodes = share * len(ended) + (1 - share * elapsed[ended]).sum()
        memory["steps"] += len(ended)
        kept = np.exp(-len(ended) / max(float(memory["steps"]) / 10, _SHORTEST_MEMORY))
        memory["totals"] = kept * memory["totals"] + gained.sum(axis=0)
        memory["episodes"] = np.asarray(kept * memory["episodes"] + episodes)

    def channel_weights(self) -> Array:
        """[C], at an episode's first step. A pooled channel's is the gradient of its post."""
        weights = np.ones(len(self.discounts))
        if pooled := self.channels.pooled.statistics:
            average = self.memory["totals"] / (self.memory["episodes"] or len(self.elapsed))
            with torch.enable_grad():
                point = torch.tensor(average + [x.empty for x in pooled], requires_grad=True)
                (gradient,) = torch.autograd.grad(self._pooled_post(*point)[0], point)
            weights[-len(pooled) :] = np.nan_to_num(gradient.numpy(), posinf=0, neginf=0)
        return weights

    def weights(self) -> Array:
        """[n_envs, C], for the next action. Channels of a smaller discount fade as time passes."""
        weights = np.tile(self.channel_weights(), (len(self.elapsed), 1))
        fading = self.channels.fading
        weights[:, fading] *= self.features[:, self.features.shape[1] - len(fading) :]
        return weights
