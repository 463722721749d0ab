"""Cuts the steps of parallel environments into whole episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rra.agents.sampling.spaces import Array
from rra.storage.nesting import Nest

_FIRST_ROWS = 256


class Episode(NamedTuple):
    """A finished episode of T steps."""

    quantities: dict[str, Array]
    """The values [T] of "reward", and of other quantities by their names."""
    terminated: bool
    """Whether it ended by itself, and not at a time limit."""

    @property
    def rewards(self) -> Array:
        """[T]. Those of a vector reward are the sums of its parts."""
        return self.quantities["reward"]

    @classmethod
    def of(cls, names: Sequence[str], table: Array, terminated: bool) -> "Episode":
        """Returns the episode whose quantities are the columns of the table [T, Q]."""
        return cls(dict(zip(names, table.T.copy(), strict=True)), terminated)


def pack(episodes: Sequence[Episode], names: Sequence[str]) -> dict[str, Array]:
    """Returns the episodes' rewards and other named quantities as flat arrays, for saving."""

    def joined(name: str) -> Array:
        return np.concatenate([np.zeros(0), *(each.quantities[name] for each in episodes)])

    return {
        "rewards": joined("reward"),
        "lengths": np.array([len(each.rewards) for each in episodes], np.int64),
        "terminated": np.array([each.terminated for each in episodes], bool),
    } | {f"quantity.{name}": joined(name) for name in names if name != "reward"}


def unpack(packed: dict[str, Array]) -> list[Episode]:
    flat = {k.removeprefix("quantity."): x for k, x in packed.items() if k.startswith("quantity.")}
    flat, ends = {"reward": packed["rewards"]} | flat, packed["lengths"].cumsum()
    spans = zip(ends - packed["lengths"], ends, packed["terminated"].tolist(), strict=True)
    return [Episode({k: x[start:end] for k, x in flat.items()}, flag) for start, end, flag in spans]


class EpisodeLog:
    """Holds the quantities of the episodes that are under way in `size` environments."""

    def __init__(self, size: int) -> None:
        self._table, self._row = np.empty((0, size, 0)), 0
        self._first_rows = np.zeros(size, int)

    @property
    def lengths(self) -> Array:
        """[B]: the steps so far."""
        return self._row - self._first_rows

    def add(self, quantities: Array) -> None:
        """Appends a step's quantities [B, Q]."""
        if self._row == len(self._table):
            first = self._first_rows.min()
            kept = self._table[first:].reshape(-1, *quantities.shape)
            room = np.empty((max(len(kept), _FIRST_ROWS), *quantities.shape))
            self._table, self._row = np.concatenate([kept, room]), len(kept)
            self._first_rows = self._first_rows - first
        self._table[self._row] = quantities
        self._row += 1

    def finish(
        self, names: Sequence[str], terminated: Array, truncated: Array, valid: Array
    ) -> list[tuple[int, Episode]]:
        """Returns the episodes that the last step ended, each with its environment's index."""
        finished = []
        for index in (terminated | truncated).nonzero()[0].tolist():
            if valid[index]:
                table = self._table[self._first_rows[index] : self._row, index]
                finished.append((index, Episode.of(names, table, bool(terminated[index]))))
            self._first_rows[index] = self._row
        return finished

    def state_dict(self) -> Nest:
        first = self._first_rows.min()
        return {"rewards": self._table[first : self._row], "first_rows": self._first_rows - first}

    def load_state_dict(self, state: Nest) -> None:
        self._table, self._first_rows = state["rewards"], state["first_rows"]
        self._row = len(self._table)
