"""Reads options from type annotations: lists them, and fills them in from a TOML table.

A parameter whose type is a dataclass is a group, and its fields count as options of its owner.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

_EXPECTED = {int: "a whole number", float: "a number"}


def _parameters(owner: Callable[..., Any]) -> Iterator[tuple[inspect.Parameter, Any]]:
    """Yields each parameter with its type, stripped of any `Annotated`."""
    for parameter in inspect.signature(owner, eval_str=True).parameters.values():
        yield parameter, _bare(parameter.annotation)


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def option_names(owner: Callable[..., Any]) -> dict[str, str]:
    """Maps each keyword option of a function or dataclass, and each alias, to the option's name."""
    names: dict[str, str] = {}
    for parameter, kind in _parameters(owner):
        if is_dataclass(kind) and isinstance(kind, type):
            names |= option_names(kind)
        elif parameter.kind is not parameter.POSITIONAL_ONLY:
            marks = getattr(parameter.annotation, "__metadata__", ())
            aliases = [x.lstrip("-") for mark in marks for x in getattr(mark, "aliases", ()) or ()]
            names |= dict.fromkeys([parameter.name, *aliases], parameter.name)
    return names


def from_table[T](owner: Callable[..., T], table: Mapping[str, Any]) -> T:
    """Builds a dataclass, and its groups, from those of the table's values that it declares."""
    values = {}
    for parameter, kind in _parameters(owner):
        if is_dataclass(kind) and isinstance(kind, type):
            values[parameter.name] = from_table(kind, table)
        elif parameter.name in table:
            values[parameter.name] = _converted(parameter.name, table[parameter.name], kind)
    return owner(**values)


def _converted(name: str, value: Any, kind: Any) -> Any:
    """Returns a TOML value as the declared type. One value and a list of one are the same."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (kind,) = (x for x in arguments if x is not NoneType)
        return None if value == "None" else _converted(name, value, kind)  # TOML has no null
    items = value if isinstance(value, list) else [value]
    if origin is tuple:
        return tuple(_converted(name, x, arguments[0]) for x in items)
    if len(items) != 1 or isinstance(item := items[0], dict | list):
        raise ValueError(f"{name} takes a single value, not {value!r}")
    if origin is Literal:
        if item not in arguments:
            raise ValueError(f"{name} must be {' or '.join(map(repr, arguments))}, not {item!r}")
        return item
    if isinstance(item, bool) != (kind is bool):
        expected = "true or false" if kind is bool else _EXPECTED.get(kind, "text")
        raise ValueError(f"{name} must be {expected}, not {item!r}")
    try:
        # Through `str`, a year or a TOML date becomes text, and 2.5 is refused as an int.
        return item if kind is bool else kind(str(item))
    except ValueError:
        raise ValueError(f"{name} must be {_EXPECTED[kind]}, not {item!r}") from None
