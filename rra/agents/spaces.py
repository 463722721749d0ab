"""Gymnasium's spaces, as the flat numbers that a network takes and gives."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from rra.targets.channels import Scaling

Array = NDArray[Any]


@dataclass(frozen=True)
class Part:
    """A space that holds no other, described so that JSON can hold it."""

    path: list[str | int]
    shape: list[int]
    dtype: str
    low: list[float]
    high: list[float]
    discrete: bool

    @property
    def counts(self) -> Array:
        """How many values each entry of a discrete part can take."""
        return (np.subtract(self.high, self.low) + 1).astype(int)


def parts_of(space: Space[Any], path: Sequence[str | int] = ()) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            yield from parts_of(space.spaces[key], [*path, key])  # type: ignore[index]
        return
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = np.asarray(space.start), np.asarray(space.start + counts - 1)
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        raise ValueError(f"{space} has no fixed size: wrap the environment so that it gives a Box")
    bounds = (x.astype(float).ravel().tolist() for x in (low, high))
    discrete = not isinstance(space, spaces.Box)
    yield Part(list(path), list(low.shape), str(space.dtype), next(bounds), next(bounds), discrete)


class Observations:
    """Flattens observations, with each discrete entry one-hot."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = list(parts)
        self._choices = [part.counts if part.discrete else None for part in parts]
        self.scalings = [
            scaling
            for part in parts
            for scaling in (
                [Scaling.NONE] * part.counts.sum()
                if part.discrete
                else [Scaling.STANDARDISE] * len(part.low)
            )
        ]
        (first, *others) = self.parts
        is_plain = not (others or first.path or first.discrete)
        self._plain_shape = (len(first.low),) if is_plain else None

    def is_single(self, observation: Any) -> bool:
        """Whether this is one observation, rather than a vector environment's batch of them."""
        first = self.parts[0]
        return np.ndim(reduce(getitem, first.path, observation)) <= len(first.shape)

    def of_batch(self, batch: Any) -> Array:
        """[N, size], from a vector environment's observation."""
        if (
            self._plain_shape
            and (values := np.array(batch, np.float32)).shape[1:] == self._plain_shape
        ):
            return values
        return self._join([reduce(getitem, part.path, batch) for part in self.parts])

    def of_list(self, singles: Sequence[Any]) -> Array:
        if self._plain_shape:
            return self.of_batch(singles)
        return self._join([[reduce(getitem, part.path, x) for x in singles] for part in self.parts])

    def _join(self, batches: list[Any]) -> Array:
        columns = []
        for part, counts, batch in zip(self.parts, self._choices, batches, strict=True):
            values = np.array(batch, np.float32 if counts is None else int)
            if math.prod(values.shape[1:]) != len(part.low):
                raise ValueError(
                    f"an observation must have shape {part.shape}, not {list(values.shape[1:])}"
                )
            values = values.reshape(len(values), len(part.low))
            columns.append(values if counts is None else _one_hot(values, part, counts))
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


def _one_hot(values: Array, part: Part, counts: Array) -> Array:
    index = values - np.array(part.low, int)
    if ((index < 0) | (index >= counts)).any():
        raise ValueError(
            f"an observation in {values.tolist()} is outside {part.low} to {part.high}"
        )
    encoded = np.zeros((len(values), counts.sum()), np.float32)
    encoded[np.arange(len(values))[:, None], index + (counts.cumsum() - counts)] = 1
    return encoded


class Actions:
    """A learner's action is [N, size]: an index from 0 for each choice, or a number in [-1, 1]."""

    def __init__(self, parts: Sequence[Part]) -> None:
        if len(parts) != 1 or parts[0].path:
            raise ValueError(
                "actions must be a Box, Discrete, MultiDiscrete or MultiBinary, not nested"
            )
        self.part = part = parts[0]
        self.size, self.discrete = len(part.low), part.discrete
        self._low, self._high = np.array(part.low), np.array(part.high)
        ranged = np.isfinite(self._low) & np.isfinite(self._high)
        self._bounded = bool(ranged.all())
        low, high = np.where(ranged, self._low, -1), np.where(ranged, self._high, 1)
        self._dtype, self._shape = np.dtype(part.dtype), (-1, *part.shape)
        self._first = self._low.astype(np.int64) if self.discrete else None
        self._centre, self._radius = (high + low) / 2, (high - low) / 2

    def require_bounds(self, learner: str) -> None:
        if not self._bounded:
            raise ValueError(
                f"{learner} needs finite bounds on its actions, not {self.part.low} to "
                f"{self.part.high}: give the action space bounds, or use PPO or A2C"
            )

    def count(self, learner: str) -> int:
        """For a learner that values each action."""
        if not self.discrete or self.size != 1:
            advice = "PPO or A2C" if self.discrete else "PPO, A2C, TD3 or SAC"
            raise ValueError(f"{learner} needs a Discrete action space: for this one, use {advice}")
        return int(self.part.counts[0])

    def for_environment(self, actions: Array) -> Array:
        if self.discrete:
            values = actions + self._first
        else:
            values = np.minimum(
                np.maximum(self._centre + self._radius * actions, self._low), self._high
            )
            values = values if "float" in self.part.dtype else values.round()
        return np.asarray(values, self._dtype).reshape(self._shape)

    def uniform(self, count: int, random: np.random.Generator) -> Array:
        if self.discrete:
            return random.integers(self.part.counts, size=(count, self.size))
        return random.uniform(-1, 1, (count, self.size)).astype(np.float32)
