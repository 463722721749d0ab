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

_AS_GOOD_AS_INFINITE = 1e30  # a bound such as float32's largest number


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


def leaves_of(space: Space[Any], path: Sequence[str | int] = ()) -> Iterator[Part]:
    """Yields the parts of a space, which may be nested in dicts and tuples."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            yield from leaves_of(space.spaces[key], [*path, key])  # type: ignore[index]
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


class ObservationEncoder:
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
        self._shapes = [(x, None if x.discrete else tuple(x.shape)) for x in self.parts]
        (first, *others) = self.parts
        is_plain = not (others or first.path or first.discrete)
        self._plain_shape = (len(first.low),) if is_plain else None

    def of_single(self, observation: Any) -> Array | None:
        """Returns one observation as [1, size], or None if it is a vector environment's batch."""
        row, start = np.zeros((1, len(self.scalings)), np.float32), 0
        for part, shape in self._shapes:  # the usual kinds, without the cost of a batch's checks
            value = reduce(getitem, part.path, observation)
            if type(value) is np.ndarray and value.shape == shape:
                row[0, start : start + value.size] = value.ravel()
                start += value.size
            elif shape is None and isinstance(value, int | np.integer) and not part.shape:
                low, high = int(part.low[0]), int(part.high[0])
                if not low <= value <= high:
                    break
                row[0, start + int(value) - low] = 1
                start += high - low + 1
            else:
                break
        else:
            return row
        first = self.parts[0]
        if np.ndim(reduce(getitem, first.path, observation)) > len(first.shape):
            return None
        return self.of_list([observation])

    def of_batch(self, batch: Any) -> Array:
        """Returns a vector environment's batch of observations as [N, size]."""
        if (
            self._plain_shape
            and (values := np.array(batch, np.float32)).shape[1:] == self._plain_shape
        ):
            return values
        return self._join([reduce(getitem, part.path, batch) for part in self.parts])

    def of_list(self, singles: Sequence[Any]) -> Array:
        """Returns N single observations as [N, size]."""
        if self._plain_shape:
            values = np.array(singles, np.float32)
            return values if values.shape[1:] == self._plain_shape else self._join([singles])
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


def _scale(low: float, high: float) -> tuple[float, float]:
    """Returns the centre and radius of the actions that a new policy explores, within bounds."""
    if max(-low, high) < _AS_GOOD_AS_INFINITE:
        return (high + low) / 2, (high - low) / 2
    nearest = min(max(0, low), high)
    radius = max(abs(nearest), 1)
    return nearest + radius * ((nearest > 0) - (nearest < 0)), radius


class ActionSpec:
    """The action space as a learner sees it.

    Its actions are [N, size]: an index from 0 for each discrete entry, or a number from -1 to 1.
    """

    def __init__(self, parts: Sequence[Part], scale: Sequence[Sequence[float]] | None = None):
        """`scale` is given only for a saved agent, whose actions must keep their meaning."""
        if len(parts) != 1 or parts[0].path:
            raise ValueError(
                "actions must be a Box, Discrete, MultiDiscrete or MultiBinary, not nested"
            )
        self.part = part = parts[0]
        self.size, self.discrete = len(part.low), part.discrete
        self._low, self._high = np.array([part.low]), np.array([part.high])  # quicker as [1, size]
        self._bounded = bool(np.abs([self._low, self._high]).max() < _AS_GOOD_AS_INFINITE)
        self._dtype, self._shape = np.dtype(part.dtype), (-1, *part.shape)
        self._is_shifted = any(part.low)
        self._is_whole = "float" not in part.dtype
        self.scale = scale or [_scale(*x) for x in zip(part.low, part.high, strict=True)]
        """For each entry, the action that 0 stands for, and how far from it 1 is."""
        self._centre, self._radius = np.array(self.scale, float).T[:, None].copy()

    @property
    def bounds(self) -> Array:
        """[2, size]: the lowest and highest continuous action, in a learner's units."""
        radius = np.where(self._radius > 0, self._radius, 1)
        return np.concatenate([self._low - self._centre, self._high - self._centre]) / radius  # type: ignore[no-any-return]

    def require_bounds(self, learner: str) -> None:
        if not self._bounded:
            raise ValueError(
                f"{learner} needs finite bounds on its actions, not {self.part.low} to "
                f"{self.part.high}: give the action space bounds, or use PPO or A2C"
            )

    def count(self, learner: str) -> int:
        """Returns the number of actions, or an error that names the `learner` if not `Discrete`."""
        if not self.discrete or self.size != 1:
            advice = "PPO or A2C" if self.discrete else "PPO, A2C, TD3 or SAC"
            raise ValueError(f"{learner} needs a Discrete action space: for this one, use {advice}")
        return int(self.part.counts[0])

    def for_environment(self, actions: Array) -> Array:
        """Returns a learner's actions [N, size] in the space's own units, shape and type."""
        if self.discrete:
            if not self._is_shifted:  # quicker than adding zeros
                return actions.astype(self._dtype).reshape(self._shape)
            values = actions + self._low.astype(np.int64)
        else:
            values = np.minimum(
                np.maximum(self._centre + self._radius * actions.astype(float), self._low),
                self._high,
            )
            values = values.round() if self._is_whole else values
        return np.asarray(values, self._dtype).reshape(self._shape)

    def uniform(self, count: int, random: np.random.Generator) -> Array:
        """Returns uniformly random actions [count, size]."""
        if self.discrete:
            return random.integers(self.part.counts, size=(count, self.size))
        return random.uniform(-1, 1, (count, self.size)).astype(np.float32)
