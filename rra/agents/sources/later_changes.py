"""Notices the settings that a user changes on an environment after giving it to an agent."""

import operator
from typing import Any

from rra.agents.sources import wrapper_state
from rra.agents.sources.attributes import Path, holder_of, named_layers, parts_of


def _setting_names(layer: Any) -> list[str]:
    """Its own public attributes, and those that its class gives a default."""
    defaults = (x for each in type(layer).__mro__ for x in vars(each).items())
    plain = [name for name, x in defaults if not hasattr(x, "__get__")]
    return [name for name in (*vars(layer), *plain) if not name.startswith("_")]


class LaterChanges:
    """A setting is an attribute that changes outside of training, and never within it."""

    def __init__(self, env: Any) -> None:
        layers = named_layers(env)
        public = ((*key, name) for key, x in layers.items() for name in _setting_names(x))
        self._paths = list(dict.fromkeys([*public, *wrapper_state.read(layers)]))
        self._tables = [parts_of(holder_of(layers, path)) for path in self._paths]
        self._keys = [path[-1] for path in self._paths]
        self._first, self._seen = self._values(), self._values()

    def _values(self) -> list[Any]:
        return list(map(dict.get, self._tables, self._keys))

    def skip(self) -> None:
        """What has changed since the last look is the environment's own doing."""
        self._seen = self._values()

    def found(self) -> dict[Path, Any]:
        """Since the last look."""
        seen, self._seen, found = self._seen, self._values(), {}
        if any(map(operator.is_not, seen, self._seen)):
            for index, value in enumerate(self._seen):
                if value is not seen[index] and seen[index] is self._first[index]:
                    found[self._paths[index]] = self._first[index] = value
        return found
