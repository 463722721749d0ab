"""A ring of past steps for each environment, sampled as windows of consecutive ones.

A step's next state is the state of the row after it, so each is stored once. Where an episode is
cut short, and after the newest step, that row holds a state and no step.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rra.agents.sampling.collector import Transition, room_for
from rra.agents.sampling.spaces import Array
from rra.storage.nesting import Nest
from rra_kernels.capture import captured, tensor_view

_SPARE_ROWS = 3  # so that the newest step always outlives the rows written after it
_MOST_REDRAWS = 20


class Windows(NamedTuple):
    """N windows of n steps, [n, N, ...]. What comes after a window's `last` step means nothing."""

    states: Array
    """[n + 1, N, size]"""
    actions: Array
    signals: Array
    terminated: Array
    truncated: Array
    last: Array
    luck: Array
    """[N], uniform from 0 to 1, and independent of the rest."""


class Replay:
    compiled = True

    def __init__(self, capacity: int, window: int, example: Transition) -> None:
        self._lanes, self._window = len(example.valid), window
        rows = max(capacity // self._lanes, 1) + _SPARE_ROWS
        stored = room_for(example._replace(next_states=example.states[:, :0]), rows)
        self._size = rows * self._lanes
        self._stored = Transition(*(x.reshape(self._size, *x.shape[2:]) for x in stored))
        """Row by row, so that memory is touched as it fills. `real` marks the steps."""
        self._heads = np.arange(self._lanes)
        """Where each lane's next step goes. Places count on past the ring's end."""
        self._reach, self._added = np.zeros((), int), 0

    def __len__(self) -> int:
        return min(self._added, self._size)

    def add(self, step: Transition) -> None:
        self._add(*step)
        self._added += self._lanes

    @captured
    def _add(self, *step: Tensor) -> None:
        *_, next_states, terminated, truncated, real = step
        heads = tensor_view(self._heads)
        here, after = self._after(heads, 0), self._after(heads, 1)
        for stored, values in zip(map(tensor_view, self._stored), step, strict=True):
            if values is not next_states:
                stored[here] = values.to(stored.dtype)
        tensor_view(self._stored.states)[after] = next_states
        tensor_view(self._stored.valid)[after] = torch.zeros_like(real)
        tensor_view(self._reach).clamp_(min=here.amax() + 1)
        heads += self._lanes * real * (1 + (truncated & ~terminated))

    def cut(self) -> None:
        """The next steps do not follow on from the last."""
        self._stored.valid[self._heads % self._size] = False
        self._heads += self._lanes

    @property
    def _touched(self) -> slice:
        return slice(self._heads.max() + self._lanes)

    def state_dict(self) -> Nest:
        stored = {name: x[self._touched] for name, x in self._stored._asdict().items()}
        return {"stored": stored, "heads": self._heads, "reach": self._reach, "added": self._added}

    def load_state_dict(self, state: Nest) -> None:
        self._heads[...], self._reach[...] = state["heads"], state["reach"]
        self._added = state["added"]
        for name, held in self._stored._asdict().items():
            held[self._touched] = state["stored"][name]

    def _after(self, places: Tensor, rows: Tensor | int) -> Tensor:
        return (places + rows * self._lanes).fmod(self._size)

    def sample(self, count: int, random: np.random.Generator) -> Windows | None:
        """None if no step can be used. The next sample overwrites this one."""
        reach = self._reach.item()
        luck, drawn = np.modf(random.random(count) * reach)  # `integers` takes five times as long
        drawn = drawn.astype(int)
        for _ in range(_MOST_REDRAWS):
            if not len(again := self._unusable(drawn).nonzero()[0]):
                return self._windows(drawn, luck)
            drawn[again] = random.random(len(again)) * reach
        usable = np.flatnonzero(~self._unusable(np.arange(reach)))
        return self._windows(random.choice(usable, count), luck) if len(usable) else None

    def _unusable(self, places: Array) -> Array:
        return ~self._stored.valid[places]

    def _windows(self, places: Array, luck: Array) -> Windows:
        return Windows._make([*self._gather(places), luck])

    @captured
    def _gather(self, first: Tensor) -> tuple[Tensor, ...]:
        states, actions, signals, _, terminated, truncated, real = map(tensor_view, self._stored)
        places = self._after(first, torch.arange(self._window + 1)[:, None])
        steps = places[:-1]
        last = terminated[steps] | ~real[places[1:]]
        last[-1].fill_(True)
        return (
            states[places],
            actions[steps],
            signals[steps],
            terminated[steps],
            truncated[steps],
            last,
        )
