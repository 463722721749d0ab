"""Finds an environment by its id, among Gymnasium's and, if it is installed, MO-Gymnasium's."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

_MO = "mo_gymnasium"


def spec_of(name: str) -> EnvSpec | None:
    """Returns the id's registration, or None. Unlike `make`, it imports no "module:id"."""
    if name not in gymnasium.registry and ":" not in name and find_spec(_MO):
        import_module(_MO)
    return gymnasium.registry.get(name)


def make(name: str, /, **arguments: Any) -> gymnasium.Env[Any, Any]:
    """As `gymnasium.make`, whose checker is left off where it would warn of a vector reward."""
    if (spec := spec_of(name)) and str(spec.entry_point).startswith(_MO):
        arguments.setdefault("disable_env_checker", True)
    return gymnasium.make(name, **arguments)
