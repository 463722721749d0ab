"""A hyperparameter is declared once, with its range and its meaning."""

import dataclasses
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from rra.settings.checks import is_whole


def _setting(
    default: Any, about: str, wanted: str, holds: Callable[[Any], bool], tidy: Callable[[Any], Any]
) -> Any:
    rule = {"about": about, "wanted": wanted, "holds": holds, "tidy": tidy}
    return dataclasses.field(default=default, metadata=rule)


def whole(default: int | None, about: str = "", least: int = 1) -> Any:
    wanted = f"a whole number, {least} or more"
    return _setting(default, about, wanted, lambda x: is_whole(x, least), int)


def real(default: float | None, about: str = "", low: float = 0, high: float = math.inf) -> Any:
    """A default of None stands for a value that the learner works out."""

    def holds(x: Any) -> bool:
        return isinstance(x, Real) and low <= float(x) <= high and math.isfinite(x)

    return _setting(default, about, f"a number from {low:g} to {high:g}", holds, float)


def switch(default: bool, about: str) -> Any:
    return _setting(default, about, "True or False", lambda x: isinstance(x, bool | np.bool_), bool)


def objective_text(default: str, about: str) -> Any:
    """Text, so that it can be saved. An aggregator will do, if its text spells it."""

    def holds(x: Any) -> bool:
        from rra.algebra import Aggregator
        from rra.algebra.parser import is_readable

        return isinstance(x, str) or (isinstance(x, Aggregator) and is_readable(x))

    def tidy(x: Any) -> str:
        from rra.algebra import as_objective

        return str(as_objective(x))

    return _setting(default, about, "built-in aggregators, or their text", holds, tidy)


def widths(default: tuple[int, ...], about: str = "") -> Any:
    def holds(x: Any) -> bool:
        return isinstance(x, list | tuple) and all(
            isinstance(n, Integral) and int(n) > 0 for n in x
        )

    return _setting(default, about, "a list of layer widths", holds, lambda x: tuple(map(int, x)))
