"""Hyperparameters: declared once with their ranges, and checked."""

import dataclasses
import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from rra.algebra import Aggregator, as_objective
from rra.algebra.parser import is_readable


def _setting(
    default: Any, wanted: str, holds: Callable[[Any], bool], tidy: Callable[[Any], Any]
) -> Any:
    return dataclasses.field(
        default=default, metadata={"wanted": wanted, "holds": holds, "tidy": tidy}
    )


def is_whole(value: Any, least: int) -> bool:
    return (
        isinstance(value, Real) and least <= float(value) < math.inf and float(value).is_integer()
    )


def whole(default: int, least: int = 1) -> Any:
    return _setting(default, f"a whole number, {least} or more", lambda x: is_whole(x, least), int)


def real(default: float | None, low: float = 0, high: float = math.inf) -> Any:
    """A default of None stands for a value that the learner works out."""

    def holds(x: Any) -> bool:
        return isinstance(x, Real) and low <= float(x) <= high and math.isfinite(x)

    return _setting(default, f"a number from {low:g} to {high:g}", holds, float)


def switch(default: bool) -> Any:
    return _setting(default, "True or False", lambda x: isinstance(x, bool | np.bool_), bool)


def objective_text(default: str) -> Any:
    """Text, so that it can be saved. An aggregator will do, if its text spells it."""

    def holds(x: Any) -> bool:
        return isinstance(x, str) or (isinstance(x, Aggregator) and is_readable(x))

    wanted = "built-in aggregators, or their text"
    return _setting(default, wanted, holds, lambda x: str(as_objective(x)))


def widths(*default: int) -> Any:
    def holds(x: Any) -> bool:
        return isinstance(x, list | tuple) and all(
            isinstance(n, Integral) and int(n) > 0 for n in x
        )

    return _setting(default, "a list of layer widths", holds, lambda x: tuple(map(int, x)))


@dataclass(frozen=True)
class Settings:
    n_envs: int = whole(1)

    @classmethod
    def of(cls, given: Mapping[str, Any], learner: str) -> Self:
        fields = {field.name: field for field in dataclasses.fields(cls)}
        values = {}
        for name, value in given.items():
            if name == "gamma":
                raise TypeError(f"the discount is part of the objective: pass agg.dsum({value})")
            if name not in fields:
                close = difflib.get_close_matches(name, fields, n=1)
                advice = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(fields)}"
                raise TypeError(f"{learner} has no setting {name!r}; {advice}")
            rule = fields[name].metadata
            if value is None and fields[name].default is None:
                continue
            if not rule["holds"](value):
                raise ValueError(f"{name} must be {rule['wanted']}, not {value!r}")
            values[name] = rule["tidy"](value)
        return cls(**values)
