"""Checks the numeric arguments of this package's functions."""

from collections.abc import Callable
from numbers import Real
from typing import Any


def checked(name: str, value: Any, wanted: str, holds: Callable[[float], bool]) -> float:
    """Returns `value` as a float, or raises a ValueError saying that it must be `wanted`."""
    if not isinstance(value, Real) or not holds(float(value)):
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return float(value)


def fraction(name: str, value: Any) -> float:
    return checked(name, value, "a number from 0 to 1", lambda x: 0 <= x <= 1)
