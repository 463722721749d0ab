"""A replay whose samples have calibrated rewards. What it stores stays raw."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rra.agents.buffers.replay import Replay, Windows
from rra.agents.sampling.collector import Episode, Transition
from rra.agents.sampling.spaces import Array
from rra.alignment.calibration import Calibrator, Summaries
from rra.storage.nesting import Nest
from rra.targets.ragged import Ragged


class _Entry(NamedTuple):
    last_place: int
    value: float
    discounted: float
    length: int


class CalibratedReplay(Replay):
    """Until its calibrator is fitted it is a plain replay, which notes each episode's returns.

    From then on it gives only the steps of finished episodes, since no other has a shift yet.
    """

    def __init__(self, capacity: int, window: int, example: Transition, calibrator: Calibrator):
        super().__init__(capacity, window, example)
        self._calibrator = calibrator
        self._shifts = np.zeros(self._size, np.float32)
        self._latest = self._heads.copy()
        self._waiting: deque[_Entry] = deque(maxlen=self._size)  # each has a row, or had one

    @property
    def is_calibrated(self) -> bool:
        return bool(len(self._calibrator.values))

    def add(self, step: Transition) -> None:
        self._latest[:] = self._heads
        self._shifts[self._latest % self._size] = np.nan
        super().add(step)

    def finish(self, finished: Sequence[tuple[int, Episode]]) -> None:
        """Takes the episodes that the last step ended, with their lanes."""
        lanes, episodes = zip(*finished, strict=True)
        places = self._latest[list(lanes)]
        rewards, terminated = zip(*episodes, strict=True)
        summaries = self._calibrator.summarise(Ragged.of(rewards), terminated)
        if self.is_calibrated:
            self._assign(places, summaries.lengths, self._calibrator.shifts(summaries))
            return
        self._waiting.extend(map(_Entry, places.tolist(), *(x.tolist() for x in summaries)))
        while self._waiting and not self._holds(self._waiting[0].last_place):
            self._waiting.popleft()

    def calibrate(self) -> bool:
        """Fits the calibrator to the episodes that it still holds a step of, if there is one."""
        held = [each for each in self._waiting if self._holds(each.last_place)]
        if held:
            places, *columns = map(np.array, zip(*held, strict=True))
            summaries = Summaries(*columns)
            self._assign(places, summaries.lengths, self._calibrator.fitted_shifts(summaries))
            self._waiting.clear()
        return bool(held)

    def state_dict(self) -> Nest:
        waiting = np.array(self._waiting, float).reshape(-1, len(_Entry._fields))
        return super().state_dict() | {"shifts": self._shifts[self._touched], "waiting": waiting}

    def load_state_dict(self, state: Nest) -> None:
        super().load_state_dict(state)
        self._shifts[self._touched] = state["shifts"]
        self._waiting += (_Entry(int(a), b, c, int(d)) for a, b, c, d in state["waiting"].tolist())

    def _oldest(self, place: int) -> int:
        """In the same lane: the first place whose row no later step has taken."""
        return int(self._heads[place % self._lanes]) - self._size

    def _holds(self, place: int) -> bool:
        return place >= self._oldest(place) and bool(self._stored.valid[place % self._size])

    def _assign(self, last_places: Array, lengths: Array, shifts: Array) -> None:
        for last, length, shift in zip(last_places.tolist(), lengths.tolist(), shifts, strict=True):
            first = max(last - (length - 1) * self._lanes, self._oldest(last))
            self._shifts[np.arange(first, last + 1, self._lanes) % self._size] = shift

    def _unusable(self, places: Array) -> Array:
        unusable = super()._unusable(places)
        return unusable | np.isnan(self._shifts[places]) if self.is_calibrated else unusable

    def _windows(self, places: Array, luck: Array) -> Windows:
        windows = super()._windows(places, luck)
        if self.is_calibrated:
            windows.signals[..., 0] += self._shifts[places]
        return windows
