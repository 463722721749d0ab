"""A ring of past steps, sampled as windows of consecutive ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rra.agents.collector import Transition
from rra.agents.spaces import Array

Strays = Callable[[Array, Array], Array]


class Windows(NamedTuple):
    """N windows of up to n steps, each within one episode."""

    states: Array
    actions: Array
    signals: Array
    """[n, N, C]"""
    terminated: Array
    """[n, N]"""
    last: Array
    """[n, N], True at each window's last step."""
    next_states: Array
    """After the last step."""
    timed_out: Array
    """Whether the last step was truncated."""


class Replay:
    def __init__(self, capacity: int, n_envs: int) -> None:
        self._rows, self._lanes = max(capacity // n_envs, 2), n_envs
        self._stored: Transition | None = None
        self._added = 0
        self._breaks = np.zeros(self._rows, bool)  # rows that the next one does not follow on from

    def __len__(self) -> int:
        return min(self._added, self._rows) * self._lanes

    def add(self, step: Transition, follows_on: bool = True) -> None:
        if self._stored is None:
            dtypes = (np.float32 if x.dtype == np.float64 else x.dtype for x in step)
            # Zeros cost no memory until they are written.
            self._stored = Transition(
                *map(np.zeros, ((self._rows, *x.shape) for x in step), dtypes)
            )
        row = self._added % self._rows
        for stored, values in zip(self._stored, step, strict=True):
            stored[row] = values
        self._breaks[row - 1], self._breaks[row] = not follows_on, True
        self._added += 1

    def sample(
        self, count: int, length: int, random: np.random.Generator, strays: Strays | None = None
    ) -> Windows:
        """A window also stops before an action of which `strays(states, actions)` is true."""
        assert self._stored is not None
        stored = self._stored
        drawn = random.integers(len(self), size=count)
        while len(filler := np.flatnonzero(~stored.real.reshape(-1)[drawn])):
            drawn[filler] = random.integers(len(self), size=len(filler))
        first, lanes = np.divmod(drawn, self._lanes)
        rows = (first + np.arange(length)[:, None]) % self._rows
        terminated = stored.terminated[rows, lanes]
        last = terminated | stored.truncated[rows, lanes] | self._breaks[rows]
        last[-1] = True
        if strays and (going_on := ~last).any():
            step, window = np.nonzero(going_on)
            later = rows[step + 1, window], lanes[window]
            last[going_on] = strays(stored.states[later], stored.actions[later])
        end = (first + last.argmax(axis=0)) % self._rows
        return Windows(
            stored.states[first, lanes],
            stored.actions[first, lanes],
            stored.signals[rows, lanes],
            terminated,
            last,
            stored.next_states[end, lanes],
            stored.truncated[end, lanes],
        )
