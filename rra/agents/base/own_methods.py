"""Finds the methods that a user has given an agent, and the values that those read."""

from collections.abc import Iterable, Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from rra.agents.sources.references import closure_of, globals_of, is_from_library, nested_code
from rra_kernels.capture import is_captured

_DECORATORS = "rra_kernels.", "contextlib", "functools", "torch."
_BETWEEN_ROUNDS = {"learn", "evaluate", "diagnose", "policy", "save", "close", "setup"}
_BETWEEN_ROUNDS |= {"state_dict", "load_state_dict", "snapshot", "description", "make_optimizer"}
_NEVER_RECORDED = {"train", "explore", "deterministic_actions"}


def _function_in(attribute: Any) -> Any:
    """Unwraps a property, a bound or static method, or a decorator that adds no user's code."""
    for name in ("fget", "func", "__func__", "__wrapped__"):
        is_own_wrapper = name == "__wrapped__" and not _home(attribute).startswith(_DECORATORS)
        if not is_own_wrapper and callable(inner := getattr(attribute, name, None)):
            return _function_in(inner)
    return attribute


def _home(thing: Any) -> str:
    """Returns the module in which it was written: `functools.wraps` lends it another's name."""
    return str(
        getattr(thing, "__globals__", {}).get("__name__") or getattr(thing, "__module__", "")
    )


def is_ours(thing: Any) -> bool:
    return _home(thing).startswith(("rra.", "rra_kernels."))


def is_patched(kind: type) -> bool:
    """Whether a function of the user's has been put into one of rra's classes."""
    functions = (_function_in(x) for name, x in vars(kind).items() if name[:2] != "__")
    return is_ours(kind) and any(isinstance(x, FunctionType) and not is_ours(x) for x in functions)


@cache
def _names_in(code: CodeType) -> list[str]:
    return sorted({name for each in nested_code(code) for name in each.co_names})


class OwnMethods:
    """Those of an agent that a user wrote, in a subclass or as a patch."""

    def __init__(self, agent: Any) -> None:
        classes = [
            x for x in type(agent).__mro__ if x.__module__ not in ("abc", "typing", "builtins")
        ]
        ours = {name for each in classes if is_ours(each) for name in vars(each)}
        own = [
            (name, attribute, function)
            for table in (vars(agent), *map(vars, classes))
            for name, attribute in table.items()
            if name not in _BETWEEN_ROUNDS and not name.startswith("__")
            if not isinstance(attribute, type | nn.Module)
            if callable(function := _function_in(attribute)) and not is_ours(function)
        ]
        self.run_in_training = any(name in ours for name, *_ in own)
        self.run_between_calls = any(name in _NEVER_RECORDED for name, *_ in own)
        """Whether the user's Python runs between the captured calls of a round."""
        self.recorded: list[Any] = [
            function
            for name, attribute, function in own
            if is_captured(attribute) or (name in ours and name not in _NEVER_RECORDED)
        ]
        """The functions that a recording would run, with the methods and helpers that they name."""
        self._properties = [
            (name, x.fget)
            for each in classes
            for name, x in vars(each).items()
            if isinstance(x, property) and name != "compiled"
        ]
        self._attributes: set[str] = set()
        for function in self.recorded:  # which grows
            for called in self._called_by(function, own):
                self.recorded += [called] * (called not in self.recorded)
        self._functions = [x for x in self.recorded if isinstance(x, FunctionType)]

    def _called_by(self, function: Any, own: list[tuple[str, Any, Any]]) -> Iterator[Any]:
        if isinstance(function, FunctionType):
            self._attributes.update(names := _names_in(function.__code__))
            yield from (x for name, _, x in own if name in names)
            for value in (*globals_of(function).values(), *closure_of(function).values()):
                is_helper = isinstance(value, FunctionType) and not is_from_library(value)
                yield from [value] if is_helper and not is_ours(value) else []

    def values_read(self, agent: Any) -> list[Any]:
        """Returns the agent's attributes and the variables that the `recorded` functions name."""
        names, own = self._attributes, vars(agent)
        found = [own[name] for name in names if name in own]
        found += [get(agent) for name, get in self._properties if name in names and is_ours(get)]  # type: ignore[misc]
        for function in self._functions:
            found += [*globals_of(function).values(), *closure_of(function).values()]
        return list(flattened(found))


class _Identity:
    """Equal for one and the same object. It holds that, since an id may be used again."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._value is other._value


def flattened(values: Iterable[Any], depth: int = 3) -> Iterator[Any]:
    """Yields what tells these values from others: text for numbers, and else identity and parts."""
    for value in values:
        if isinstance(value, int | float | str | None):
            yield repr(value)
            continue
        if isinstance(value, np.ndarray | np.generic):
            yield value.tobytes()
        else:
            yield len(value) if isinstance(value, list | tuple | dict) else _Identity(value)
        if (
            depth
            and not isinstance(value, Tensor | nn.Module | ModuleType | type)
            and not is_ours(value)
        ):
            parts = (
                value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
            )
            yield from flattened(parts.values() if isinstance(parts, dict) else parts, depth - 1)
