"""Detects the settings that a user changes on an environment after giving it to an agent."""

import operator
from typing import Any

from rra.agents.sources import wrapper_state
from rra.agents.sources.attributes import Path, holder_of, named_layers, parts_of


def _setting_names(layer: Any) -> list[str]:
    """Returns the layer's public attributes, including those that have a class-level default."""
    defaults = (x for each in type(layer).__mro__ for x in vars(each).items())
    plain = [name for name, x in defaults if not hasattr(x, "__get__")]
    return [name for name in (*vars(layer), *plain) if not name.startswith("_")]


class LaterChanges:
    """Tracks settings: the attributes that change outside of training, and never within it."""

    def __init__(self, env: Any) -> None:
        layers = named_layers(env)
        public = ((*key, name) for key, x in layers.items() for name in _setting_names(x))
        self._paths = list(dict.fromkeys([*public, *wrapper_state.read(layers)]))
        self._tables = [parts_of(holder_of(layers, path)) for path in self._paths]
        self._keys = [path[-1] for path in self._paths]
        self._settings, self._seen = self._values(), self._values()

    def _values(self) -> list[Any]:
        return list(map(dict.get, self._tables, self._keys))

    def ignore_changes(self) -> None:
        """Treats all changes so far as the environment's own, and not as the user's."""
        self._seen = self._values()

    def new_changes(self) -> dict[Path, Any]:
        """Returns the settings that the user has changed since the last call of either method."""
        seen, self._seen, changes = self._seen, self._values(), {}
        if any(map(operator.is_not, seen, self._seen)):
            for index, value in enumerate(self._seen):
                if value is not seen[index] and seen[index] is self._settings[index]:
                    changes[self._paths[index]] = self._settings[index] = value
        return changes
