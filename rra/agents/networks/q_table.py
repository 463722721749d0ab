"""Tabular Q-learning's table, which grows by a row for each new state."""

import numpy as np

from rra.agents.sampling.spaces import Array
from rra.storage.nesting import Nest

MOST_STATES = 1_000_000
_FIRST_ROWS = 64
_MAX_CACHED_BYTES = 1 << 20
_COLUMNS = "values", "visits", "steps_left", "to_untried", "outcome"


class QTable:
    """Each array is [rows, actions, ...]. Row 0 stays empty, for any state never seen."""

    def __init__(self, n_actions: int, n_values: int) -> None:
        shape = _FIRST_ROWS, n_actions
        self._rows: dict[bytes, int] = {b"": 0}
        self.values: Array = np.zeros((*shape, n_values))
        """Q(s, a): the method's K values."""
        self.visits: Array = np.zeros(shape, np.int64)
        self.steps_left: Array = np.zeros(shape)
        """The expected steps to the episode's end."""
        self.to_untried: Array = np.zeros(shape)
        """The steps to the nearest action that has not been tried."""
        self.outcome: Array = np.zeros((*shape, 2))
        """The next row and the signal, if they have always been the same. Else NaN."""
        self.cached_actions: dict[bytes, Array] = {}
        """The policy's actions, by the states' bytes. Clear it when the table changes."""

    def __len__(self) -> int:
        """Returns the number of states seen."""
        return len(self._rows) - 1

    def find(self, states: Array) -> Array:
        """Returns the rows [N] of the states [N, size]."""
        return np.array([self._rows.get(key, 0) for key in _keys(states)])

    def find_or_add(self, states: Array) -> Array:
        """Returns the rows [N] of the states [N, size], with a new row for each new state."""
        rows = np.array([self._rows.setdefault(key, len(self._rows)) for key in _keys(states)])
        while len(self._rows) > len(self.visits):
            for name in _COLUMNS:
                column = getattr(self, name)
                setattr(self, name, np.concatenate([column, np.zeros_like(column)]))
        return rows

    def visit(self, pair: tuple[int, int], outcome: Array) -> tuple[int, bool]:
        """Counts a visit to a row and action. Returns the count, and if all had this outcome."""
        self.visits[pair] += 1
        is_same = self.visits[pair] == 1 or (self.outcome[pair] == outcome).all()
        self.outcome[pair] = outcome if is_same else np.nan
        return self.visits[pair], bool(is_same)

    def cache_actions(self, key: bytes, actions: Array) -> None:
        if len(actions) == 1 and len(self.cached_actions) * len(key) < _MAX_CACHED_BYTES:
            self.cached_actions[key] = actions

    def state_dict(self) -> Nest:
        keys = np.frombuffer(b"".join(self._rows), np.uint8)
        columns = {name: getattr(self, name)[: len(self._rows)] for name in _COLUMNS}
        return columns | {"keys": keys, "key_lengths": np.array([*map(len, self._rows)])}

    def load_state_dict(self, state: Nest) -> None:
        self.cached_actions.clear()
        for name in _COLUMNS:
            setattr(self, name, state[name].copy())
        keys = np.split(state["keys"], state["key_lengths"].cumsum()[:-1])
        self._rows = {key.tobytes(): row for row, key in enumerate(keys)}


def _keys(states: Array) -> list[bytes]:
    """A key holds only the entries that are not 0, which is short for one-hot observations."""
    return [
        np.flatnonzero(x).astype(np.int32).tobytes() + x[x != 0].tobytes() + b"." for x in states
    ]
