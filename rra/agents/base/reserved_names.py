"""Tells the attributes that the base classes declare from those of an algorithm or a subclass."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import get_annotations, isfunction
from typing import Any

_REPLACEABLE = "normalizer", "architecture"


def _reserved(agent: Any) -> set[str]:
    bases = (x for x in type(agent).__mro__ if x.__module__.startswith(__package__))
    return {name for each in bases for name in (*get_annotations(each), *vars(each))}


def own_attributes(agent: Any) -> dict[str, Any]:
    """Returns those that no base class declares."""
    reserved = _reserved(agent)
    return {name: x for name, x in vars(agent).items() if name not in reserved}


@contextmanager
def refusing_reserved_names(agent: Any) -> Iterator[None]:
    """Raises afterwards if the code within has replaced or hidden a base class's attribute."""
    before, reserved = dict(vars(agent)), _reserved(agent)
    yield
    for name, value in vars(agent).items():
        is_replaced = before.get(name, value) is not value and name not in _REPLACEABLE
        is_hiding = name not in before and hasattr(type(agent), name) and not isfunction(value)
        if name in reserved and (is_replaced or is_hiding):
            raise TypeError(f"an agent has its own {name!r}: give yours another name")
