"""A replay whose samples have calibrated rewards. What it stores stays raw."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rra.agents.buffers.replay import Replay, Windows
from rra.agents.sampling.collector import Transition
from rra.agents.sampling.episodes import Episode
from rra.agents.sampling.spaces import Array
from rra.algebra import Aggregator
from rra.algebra.builtins import dsum, total
from rra.alignment.calibration import Calibrator, Summaries
from rra.settings.learners import OffPolicySettings
from rra.storage.nesting import Nest
from rra.targets.ragged import Ragged


def calibrator_for(
    objective: Aggregator, gamma: float, settings: OffPolicySettings
) -> Calibrator | None:
    """Returns the calibrator that the settings ask for, if any."""
    if not settings.calibrate:
        return None
    if objective not in (dsum(gamma), total()):
        raise ValueError(
            f"calibrate=True needs a plain dsum(gamma) with no terminal value, not "
            f"{objective}. To rank episodes by another objective, give it as rank_by"
        )
    return Calibrator(gamma, settings.min_slope, settings.percentile, settings.rank_by)


class _Entry(NamedTuple):
    last_position: int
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
        """Takes the episodes that the last step ended, each with its environment's index."""
        envs, episodes = zip(*finished, strict=True)
        positions = self._latest[list(envs)]
        quantities, terminated = zip(*episodes, strict=True)
        given = Ragged.of(quantities, self._calibrator.inputs)
        summaries = self._calibrator.summarise(given, terminated)
        if self.is_calibrated:
            self._assign(positions, summaries.lengths, self._calibrator.shifts(summaries))
            return
        self._waiting.extend(map(_Entry, positions.tolist(), *(x.tolist() for x in summaries)))
        while self._waiting and not self._holds(self._waiting[0].last_position):
            self._waiting.popleft()

    def calibrate(self) -> bool:
        """Fits the calibrator to the episodes of which a step is held. Returns False if none is."""
        held = [each for each in self._waiting if self._holds(each.last_position)]
        if held:
            positions, *columns = map(np.array, zip(*held, strict=True))
            summaries = Summaries(*columns)
            self._assign(positions, summaries.lengths, self._calibrator.fitted_shifts(summaries))
            self._waiting.clear()
        return bool(held)

    def state_dict(self) -> Nest:
        waiting = np.array(self._waiting, float).reshape(-1, len(_Entry._fields))
        return super().state_dict() | {"shifts": self._shifts[self._used], "waiting": waiting}

    def load_state_dict(self, state: Nest) -> None:
        super().load_state_dict(state)
        self._shifts[self._used] = state["shifts"]
        self._waiting += (_Entry(int(a), b, c, int(d)) for a, b, c, d in state["waiting"].tolist())

    def _oldest(self, position: int) -> int:
        """Returns the same environment's first position that no later step has overwritten."""
        return int(self._heads[position % self._n_envs]) - self._size

    def _holds(self, position: int) -> bool:
        return position >= self._oldest(position) and bool(
            self._stored.valid[position % self._size]
        )

    def _assign(self, last_positions: Array, lengths: Array, shifts: Array) -> None:
        for last, length, shift in zip(
            last_positions.tolist(), lengths.tolist(), shifts, strict=True
        ):
            first = max(last - (length - 1) * self._n_envs, self._oldest(last))
            self._shifts[np.arange(first, last + 1, self._n_envs) % self._size] = shift

    def _unusable(self, positions: Array) -> Array:
        unusable = super()._unusable(positions)
        return unusable | np.isnan(self._shifts[positions]) if self.is_calibrated else unusable

    def _windows(self, positions: Array, uniform: Array) -> Windows:
        windows = super()._windows(positions, uniform)
        if self.is_calibrated:
            windows.signals[..., 0] += self._shifts[positions]
        return windows
