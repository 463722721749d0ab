"""Walks the objects that an environment refers to, those that its functions capture included."""

import contextlib
import dis
import gc
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib"))
_PLAIN = {int, float, complex, bool, str, bytes, type(None)}


class Globals(dict[str, Any]):
    """A copied function's globals: its own values for some names, and the module's for the rest."""

    def __init__(self, module: dict[str, Any]) -> None:
        super().__init__({x: module[x] for x in ("__name__", "__builtins__") if x in module})
        self._module = module

    def __missing__(self, name: str) -> Any:
        return self._module[name]


def is_from_library(thing: Any) -> bool:
    """Returns whether a function or class is from the standard library or an installed package."""
    name = getattr(thing, "__module__", None) or "__main__"
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name in sys.builtin_module_names or file.startswith(_LIBRARIES)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yields the code object, and those of the lambdas and comprehensions within it."""
    yield code
    for each in code.co_consts:
        yield from nested_code(each) if isinstance(each, CodeType) else ()


@cache
def _global_names(code: CodeType) -> frozenset[str]:
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    return frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL")


def globals_of(function: FunctionType) -> dict[str, Any]:
    """Returns the global variables that the function reads, by name."""
    found = {}
    for name in sorted(_global_names(function.__code__)):
        with contextlib.suppress(KeyError):  # a built-in
            found[name] = function.__globals__[name]
    return found


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Returns the variables that the function captures from enclosing functions, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found


def _referents(thing: Any) -> list[Any]:
    if isinstance(thing, FunctionType):
        outer = {} if is_from_library(thing) else globals_of(thing)
        named = *closure_of(thing).values(), *outer.values()
        return [*named, thing.__defaults__, thing.__kwdefaults__]
    if isinstance(thing, type | ModuleType | CodeType | FrameType):
        return []
    return gc.get_referents(thing)


def reachable(root: Any, widest: float = float("inf")) -> Iterator[Any]:
    """Yields each object that `root` refers to, directly or not, once and starting with `root`.

    It does not look inside an object that has more than `widest` referents.
    """
    seen, pending = {id(root): root}, [root]
    while pending:
        yield (thing := pending.pop())
        if len(parts := _referents(thing)) <= widest:
            for part in parts:
                if type(part) not in _PLAIN and id(part) not in seen:
                    seen[id(part)] = part
                    pending.append(part)
