"""Replay and n-step targets, for the learners that improve on old steps."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.collector import Collector
from rra.agents.deep import DeepAgent, DeepSettings
from rra.agents.replay import Replay
from rra.agents.settings import real, whole, widths
from rra.agents.spaces import Array

_MOST_IMPATIENCE = 0.1
_NORMALIZER_PERIOD = 64  # steps of each environment


@dataclass(frozen=True)
class OffPolicySettings(DeepSettings):
    net_arch: tuple[int, ...] = widths(256, 256)
    buffer_size: int = whole(1_000_000)
    batch_size: int = whole(256)
    learning_starts: int = whole(1000, least=0)
    """Steps of uniformly random actions, before the first update."""
    train_freq: int = whole(1)
    """Steps in each environment, between updates."""
    gradient_steps: int = whole(1, least=-1)
    """Updates at a time; -1 for one for each step taken."""
    n_steps: int = whole(1)
    """Rewards in a target, before it bootstraps."""
    tau: float | None = real(None, high=1)
    """How far a target network moves. None is 0.005, or 0.05 where a sum has no discount."""


class Minibatch(NamedTuple):
    """`Windows`, as tensors and with the states normalised."""

    inputs: Tensor
    actions: Tensor
    signals: Tensor
    terminated: Tensor
    last: Tensor
    next_inputs: Tensor
    timed_out: Tensor

    def recursion(self, next_values: Tensor) -> dict[str, Any]:
        """The arguments under which row 0 of a batched function is each window's target."""
        guesses = next_values.expand(len(self.last), *next_values.shape)
        return {"terminated": self.terminated, "truncated": self.last, "next_values": guesses}


S = TypeVar("S", bound=OffPolicySettings)


class OffPolicyAgent(DeepAgent[S]):
    _activation = nn.ReLU
    _replay: Replay | None = None
    _updates = 0

    @abstractmethod
    def _explore(self, states: Array) -> Array: ...

    @abstractmethod
    def _update(self, batch: Minibatch) -> None: ...

    def _strays(self, states: Array, actions: Array) -> Array:
        """Which old actions the policy would not take. What followed those says nothing of it."""
        return np.zeros(len(states), bool)

    @property
    def _tau(self) -> float:
        # Without a discount, values have to travel back from the very end of an episode.
        usual = 0.005 if max(self.method.discounts) < 1 else 0.05
        return usual if self.settings.tau is None else self.settings.tau

    def _targets(self, batch: Minibatch, next_values: Tensor) -> Tensor:
        next_values = self.method.at_time_limit(next_values, batch.timed_out)
        return self.method.targets(batch.signals, **batch.recursion(next_values))[0]

    def _on_interruption(self) -> None:
        self._follows_on = False
        self._unseen: list[Array] = []

    def _round(self, collector: Collector, most: int) -> None:
        settings, before = self.settings, self.steps
        if self._replay is None:
            self._replay = Replay(settings.buffer_size, collector.size)
        with torch.no_grad():
            for _ in range(min(settings.train_freq, most)):
                if self.steps < settings.learning_starts:
                    actions = self.world.actions.uniform(collector.size, self._random)
                else:
                    actions = self._explore(collector.states)
                step = self._step(collector, actions)
                self._replay.add(step, self._follows_on)
                self._follows_on = True
                self._unseen.append(step.states[step.real])
        if len(self._unseen) >= _NORMALIZER_PERIOD or not self._updates:
            self.normalizer.update(np.concatenate(self._unseen))
            self.method.refresh(self._tracker)
            # Where a gain can always be had later, no action looks better than another.
            self.method.impatience = round(_MOST_IMPATIENCE * self._easing, 2)
            self._unseen = []
        # A loaded agent has an empty replay: its first few steps are no diet to train on.
        enough = min(settings.learning_starts, settings.buffer_size // 2)
        if self.steps < settings.learning_starts or len(self._replay) < enough:
            return
        updates = settings.gradient_steps if settings.gradient_steps >= 0 else self.steps - before
        for _ in range(updates):
            windows = self._replay.sample(
                settings.batch_size, settings.n_steps, self._random, self._strays
            )
            states = self.normalizer(windows.states), self.normalizer(windows.next_states)
            windows = windows._replace(states=states[0], next_states=states[1])
            self._updates += 1
            with self._training():
                self._update(Minibatch(*map(self._tensor, windows)))


def pick(values: Tensor, index: Tensor, dim: int) -> Tensor:
    """Whole statistics: along `dim`, the entry at `index`, which lacks that axis and the last."""
    return values.take_along_dim(index.unsqueeze(dim)[..., None], dim).squeeze(dim)
