"""A setting's value as a function of the progress of training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

_INTERVALS = 1000


@dataclass(frozen=True)
class Schedule:
    """Values at even intervals from the start of a `learn` call to its end, joined by lines.

    A function is tabulated too, so that it can be checked at once and saved as data.
    """

    values: tuple[float, ...]

    @classmethod
    def of(cls, given: Callable[[float], float] | Sequence[float]) -> Self:
        """Takes a list of values, or a function of `progress_remaining`, from 1 down to 0."""
        if isinstance(given, cls):
            return given
        if callable(given):
            return cls(tuple(given(1 - step / _INTERVALS) for step in range(_INTERVALS + 1)))
        return cls(tuple(given))

    def __call__(self, progress_remaining: float) -> float:
        position = (1 - progress_remaining) * (len(self.values) - 1)
        before, after, *_ = *self.values[int(position) : int(position) + 2], self.values[-1]
        return before + (position % 1) * (after - before)
