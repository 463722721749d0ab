"""A ring of past steps for each environment, sampled as windows of consecutive ones.

A step's next state is the state of the row after it, so each is stored once. Where an episode is
cut short, and after the newest step, that row holds a state and no step.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rra.agents.sampling.collector import Transition, allocate
from rra.agents.sampling.spaces import Array
from rra.storage.nesting import Nest
from rra_kernels.capture import TensorBatch, captured, tensor_view

_SPARE_ROWS = 3  # so that the newest step always outlives the rows written after it
_MOST_REDRAWS = 20


class Windows(NamedTuple):
    """N windows of n raw steps, [n, N, ...]. What follows a window's `last` step means nothing."""

    states: Array
    """[n + 1, N, size]"""
    actions: Array
    signals: Array
    terminated: Array
    truncated: Array
    last: Array
    uniform: Array
    """[N], uniform from 0 to 1, and independent of the rest."""


@dataclass(frozen=True, eq=False)
class ReplayBatch(TensorBatch):
    """N transitions from the replay. Each spans up to n steps, where n is the setting `n_steps`."""

    states: Tensor
    """[N, size], normalised: the flat observation, and then the method's features."""
    actions: Tensor
    """[N, size], those of the first step: indices from 0, or numbers from -1 to 1."""
    signals: Tensor
    """[n, N, C]: what the method makes of each step's reward. For a `dsum`, the reward itself."""
    terminated: Tensor
    """[n, N]: whether the step ended its episode."""
    last: Tensor
    """[n, N]: first True at the transition's last step. What comes after that means nothing."""
    next_states: Tensor
    """[N, size], after the last step."""
    truncated: Tensor
    """[N]: whether a time limit came at `next_states`."""

    def recursion(self, next_values: Tensor) -> dict[str, Any]:
        """Returns the arguments with which row 0 of a batched function holds the n-step targets."""
        # A batched function bootstraps wherever it is told of a truncation.
        every_step = next_values.expand(len(self.last), *next_values.shape)
        return {"terminated": self.terminated, "truncated": self.last, "next_values": every_step}


class Replay:
    """Holds up to `capacity` steps shaped as `example`, and samples windows of `window` steps."""

    compiled = True

    def __init__(self, capacity: int, window: int, example: Transition) -> None:
        self._n_envs, self._window = len(example.valid), window
        rows = max(capacity // self._n_envs, 1) + _SPARE_ROWS
        stored = allocate(example._replace(next_states=example.states[:, :0]), rows)
        self._size = rows * self._n_envs
        self._stored = Transition(*(x.reshape(self._size, *x.shape[2:]) for x in stored))
        """Row by row, so that memory is touched as it fills. `valid` marks the steps."""
        self._heads = np.arange(self._n_envs)
        """Where each environment's next step goes. Positions count on past the ring's end."""
        self._filled, self._added = np.zeros((), int), 0

    def __len__(self) -> int:
        return min(self._added, self._size)

    def add(self, step: Transition) -> None:
        self._add(*step)
        self._added += self._n_envs

    @captured
    def _add(self, *step: Tensor) -> None:
        *_, next_states, terminated, truncated, valid = step
        heads = tensor_view(self._heads)
        here, after = self._after(heads, 0), self._after(heads, 1)
        for stored, values in zip(map(tensor_view, self._stored), step, strict=True):
            if values is not next_states:
                stored[here] = values.to(stored.dtype)
        tensor_view(self._stored.states)[after] = next_states
        tensor_view(self._stored.valid)[after] = torch.zeros_like(valid)
        tensor_view(self._filled).clamp_(min=here.amax() + 1)
        heads += self._n_envs * valid * (1 + (truncated & ~terminated))

    def end_episodes(self) -> None:
        """Notes that the next steps do not follow on from the last."""
        self._stored.valid[self._heads % self._size] = False
        self._heads += self._n_envs

    @property
    def _used(self) -> slice:
        return slice(self._heads.max() + self._n_envs)

    def state_dict(self) -> Nest:
        stored = {name: x[self._used] for name, x in self._stored._asdict().items()}
        return {
            "stored": stored,
            "heads": self._heads,
            "filled": self._filled,
            "added": self._added,
        }

    def load_state_dict(self, state: Nest) -> None:
        self._heads[...], self._filled[...] = state["heads"], state["filled"]
        self._added = state["added"]
        for name, held in self._stored._asdict().items():
            held[self._used] = state["stored"][name]

    def _after(self, positions: Tensor, rows: Tensor | int) -> Tensor:
        """Returns the indices in the ring of the same environments, so many rows later."""
        return (positions + rows * self._n_envs).fmod(self._size)

    def sample(self, count: int, random: np.random.Generator) -> Windows | None:
        """Returns `count` uniform windows, valid until the next call; None if no step is usable."""
        filled = self._filled.item()
        uniform, drawn = np.modf(
            random.random(count) * filled
        )  # `integers` takes five times as long
        drawn = drawn.astype(int)
        for _ in range(_MOST_REDRAWS):
            if not len(again := self._unusable(drawn).nonzero()[0]):
                return self._windows(drawn, uniform)
            drawn[again] = random.random(len(again)) * filled
        usable = np.flatnonzero(~self._unusable(np.arange(filled)))
        return self._windows(random.choice(usable, count), uniform) if len(usable) else None

    def _unusable(self, positions: Array) -> Array:
        return ~self._stored.valid[positions]

    def _windows(self, positions: Array, uniform: Array) -> Windows:
        return Windows._make([*self._gather(positions), uniform])

    @captured
    def _gather(self, first: Tensor) -> tuple[Tensor, ...]:
        states, actions, signals, _, terminated, truncated, valid = map(tensor_view, self._stored)
        positions = self._after(first, torch.arange(self._window + 1)[:, None])
        steps = positions[:-1]
        last = terminated[steps] | ~valid[positions[1:]]
        last[-1].fill_(True)
        return (
            states[positions],
            actions[steps],
            signals[steps],
            terminated[steps],
            truncated[steps],
            last,
        )
