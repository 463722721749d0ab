"""Notices what a recording would miss: a user's own Python, and changes made between calls."""

import operator
from collections.abc import Iterable, Iterator
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from rra.agents.sources.references import closure_of, globals_of, is_from_library, nested_code

_TRUSTED = "torch.nn.", "rra.agents."  # whose modules do the same operations at every call
# Private to torch. If one is renamed, the networks run uncompiled.
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_TABLES = "__dict__", "_modules", "_parameters", "_buffers", *_HOOKS
_gradients = operator.attrgetter("requires_grad", "_backward_hooks")
_DECORATORS = "rra_kernels.", "contextlib", "functools", "torch."
_NEVER_RECORDED = {"learn", "evaluate", "diagnose", "policy", "save", "close", "snapshot"}
_NEVER_RECORDED |= {"resume_from", "_networks", "_prepare", "_round", "_learning_rate"}


def _global_hooks() -> list[Any]:
    return [getattr(nn.modules.module, f"_global{name}") for name in _HOOKS]


def _runs_own_code(module: nn.Module) -> bool:
    return (
        not type(module).__module__.startswith(_TRUSTED)
        or any(getattr(module, name) for name in _HOOKS)
        or any(map(callable, vars(module).values()))
        or any(each._backward_hooks for each in module.parameters(recurse=False))
    )


class Watch:
    """Over a network to which a user may give a hook, another layer or new weights, at any time.

    A policy asks at every step, so each kind of table is compared in the quickest way for it.
    """

    def __init__(self, network: nn.Module, others: Iterable[Any], updates: bool = False) -> None:
        """`others` are more mappings to watch. `updates` adds what only an update depends on."""
        self._updates = updates
        modules = list(network.modules())
        self.runs_own_code = any(map(_runs_own_code, modules)) or any(_global_hooks())
        tables = [getattr(each, name) for each in modules for name in _TABLES]
        tables += [*_global_hooks(), *others]
        self._empty = [x for x in tables if not x]
        self._of_tensors = [x for x in tables if any(isinstance(y, Tensor) for y in x.values())]
        rest = {id(x): x for x in tables if x}.keys() - set(map(id, self._of_tensors))
        self._plain = [x for x in tables if id(x) in rest]
        self._copies = list(map(dict, self._plain))
        self._views = [x.values() for x in self._of_tensors]
        self._values = list(chain.from_iterable(self._views))
        self._tensors = [x for x in self._values if isinstance(x, Tensor)]
        self._state = self._look()

    def _look(self) -> list[Any]:
        held: Iterable[Any] = map(id, chain.from_iterable(self._views))
        if self._updates:
            held = chain(held, map(Tensor.stride, self._tensors), map(_gradients, self._tensors))
        return [*held, *map(Tensor.data_ptr, self._tensors)]

    def sees_a_change(self) -> bool:
        try:
            return any(self._empty) or self._plain != self._copies or self._look() != self._state
        except (RuntimeError, ValueError):  # an array has taken a plain value's place
            return True


def _function_in(attribute: Any) -> Any:
    """Out of a property, a bound or static method, or a decorator that adds no user's code."""
    for name in ("fget", "func", "__func__", "__wrapped__"):
        is_own_wrapper = name == "__wrapped__" and not _home(attribute).startswith(_DECORATORS)
        if not is_own_wrapper and callable(inner := getattr(attribute, name, None)):
            return _function_in(inner)
    return attribute


def _home(thing: Any) -> str:
    """The module in which it was written: `functools.wraps` lends a function another's name."""
    return str(
        getattr(thing, "__globals__", {}).get("__name__") or getattr(thing, "__module__", "")
    )


def _is_ours(thing: Any) -> bool:
    return _home(thing).startswith(("rra.", "rra_kernels."))


def is_patched(kind: type) -> bool:
    """Whether a function of the user's has been put into one of our classes."""
    functions = (_function_in(x) for name, x in vars(kind).items() if name[:2] != "__")
    return _is_ours(kind) and any(
        isinstance(x, FunctionType) and not _is_ours(x) for x in functions
    )


def own_methods(agent: Any) -> list[Any]:
    """The user's functions that a recording of the agent could run; none unless one overrides."""
    classes = [x for x in type(agent).__mro__ if x.__module__ not in ("abc", "typing", "builtins")]
    ours = {name for each in classes if _is_ours(each) for name in vars(each)}
    own = [
        (name, _function_in(attribute))
        for table in (vars(agent), *map(vars, classes))
        for name, attribute in table.items()
        if name not in _NEVER_RECORDED and not name.startswith("__")
        if not isinstance(attribute, type | nn.Module)
        if callable(_function_in(attribute)) and not _is_ours(_function_in(attribute))
    ]
    return [function for _, function in own] if any(name in ours for name, _ in own) else []


def _flattened(value: Any, depth: int = 3) -> Iterator[Any]:
    """Numbers and text as themselves, and all else by its identity and its parts."""
    if isinstance(value, int | float | str | None):
        yield repr(value)
        return
    yield value.tobytes() if isinstance(value, np.ndarray) else id(value)
    if not depth or _is_ours(value) or isinstance(value, nn.Module | ModuleType | type):
        return
    parts = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
    for part in parts.values() if isinstance(parts, dict) else parts:
        yield from _flattened(part, depth - 1)


def values_read(agent: Any, functions: Iterable[Any]) -> list[Any]:
    """Of the agent's attributes and the variables that these functions name."""
    found, functions = list[Any](), [x for x in functions if isinstance(x, FunctionType)]
    for function in functions:  # which grow by the helpers that they call
        names = sorted({name for code in nested_code(function.__code__) for name in code.co_names})
        found += [vars(agent)[name] for name in names if name in vars(agent)]
        found += [*globals_of(function).values(), *closure_of(function).values()]
        helpers = (x for x in found if isinstance(x, FunctionType) and not is_from_library(x))
        functions += [x for x in dict.fromkeys(helpers) if x not in functions and not _is_ours(x)]
    return [part for value in found for part in _flattened(value)]
