"""Declares a hyperparameter once, with its default, its range and its meaning."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from rra.settings.checks import is_whole, one_of
from rra.settings.schedules import Schedule


class Rule(NamedTuple):
    """What a setting accepts. A dataclass field holds it as `metadata["rule"]`."""

    about: str
    expected: str
    """Completes the error message "x must be ..."."""
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any]
    schedulable: bool = False

    def checked(self, name: str, value: Any) -> Any:
        """Returns the value in its standard form, or raises a `ValueError` that names it."""
        is_list = isinstance(value, list | tuple) and len(value) > 0
        if self.schedulable and (callable(value) or is_list):
            constant = self._replace(schedulable=False)
            values = Schedule.of(value).values
            return Schedule(tuple(constant.checked(f"each value of {name}", x) for x in values))
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.expected}, not {value!r}")
        return self.convert(value)


def _setting(default: Any, rule: Rule) -> Any:
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata={"rule": rule}, hash=False)
    return dataclasses.field(default=default, metadata={"rule": rule})


def whole(default: int | None, about: str = "", least: int = 1) -> Any:
    expected = f"a whole number, {least} or more"
    return _setting(default, Rule(about, expected, lambda x: is_whole(x, least), int))


def real(
    default: float | None,
    about: str = "",
    low: float = 0,
    high: float = math.inf,
    *,
    schedulable: bool = False,
    finite: bool = True,
) -> Any:
    """A real number. A default of None stands for one that the learner works out."""

    def accepts(x: Any) -> bool:
        return isinstance(x, Real) and low <= float(x) <= high and (math.isfinite(x) or not finite)

    expected = f"a number from {low:g} to {high:g}"
    return _setting(default, Rule(about, expected, accepts, float, schedulable))


def switch(default: bool | None, about: str = "") -> Any:
    rule = Rule(about, "True or False", lambda x: isinstance(x, bool | np.bool_), bool)
    return _setting(default, rule)


def objective_text(default: str, about: str) -> Any:
    """An objective, kept as text so that it can be saved."""

    def accepts(x: Any) -> bool:
        from rra.algebra import Aggregator
        from rra.algebra.parser import is_readable

        return isinstance(x, str) or (isinstance(x, Aggregator) and is_readable(x))

    def convert(x: Any) -> str:
        from rra.algebra import as_objective

        return str(as_objective(x))

    return _setting(default, Rule(about, "built-in aggregators, or their text", accepts, convert))


def widths(default: tuple[int, ...], about: str = "") -> Any:
    def accepts(x: Any) -> bool:
        return isinstance(x, list | tuple) and all(
            isinstance(n, Integral) and int(n) > 0 for n in x
        )

    rule = Rule(about, "a list of layer widths", accepts, lambda x: tuple(map(int, x)))
    return _setting(default, rule)


def optimizer_class(about: str) -> Any:
    """A class of `torch.optim`, kept as its name, or a user's function that makes an optimiser."""

    def convert(x: Any) -> Any:
        from torch import optim

        classes = {name: y for name, y in vars(optim).items() if isinstance(y, type)}
        del classes["Optimizer"]
        if isinstance(x, str):
            return one_of(x, classes, "optimizer")
        return next((name for name, y in classes.items() if y is x), x)

    expected = "a class of torch.optim, its name, or a function of (parameters, lr)"
    return _setting(
        None, Rule(about, expected, lambda x: isinstance(x, str) or callable(x), convert)
    )


def keywords(about: str) -> Any:
    return _setting({}, Rule(about, "a dict", lambda x: isinstance(x, Mapping), dict))


def rule_for(default: Any, annotation: Any) -> Rule:
    """Returns the rule of a subclass's setting that is declared only by its type and default."""
    spelt = getattr(annotation, "__name__", str(annotation)).removesuffix(" | None")
    if spelt == "float" or isinstance(default, float):
        field = real(None, low=-math.inf, schedulable=True, finite=False)
    elif spelt == "bool":
        field = switch(None)
    elif spelt == "int":
        return Rule("", "a whole number", lambda x: is_whole(x, -(2**63)), int)
    else:
        return Rule("", "", lambda _: True, tuple if isinstance(default, tuple) else lambda x: x)
    rule: Rule = field.metadata["rule"]
    return rule
