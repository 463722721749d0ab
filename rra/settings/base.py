"""The base class of every learner's settings."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from inspect import get_annotations
from typing import Any, Self

from rra.settings.checks import advice
from rra.settings.fields import Rule, rule_for, switch, whole

_PLAIN = int, float, str, tuple, type(None)
_ARGUMENTS = "env", "objective", "seed", "method", "network", "device", "compiled"  # a learner's


@dataclass(frozen=True)
class Settings:
    """A learner's hyperparameters. A subclass adds its own as in a dataclass: `beta: float = 1`."""

    n_envs: int = whole(1, "Parallel environments.")
    time_limit: int | None = whole(
        None, "Truncate episodes here, and show the agent the time left."
    )

    use_action_masks: bool = switch(True, "Keep to the action masks that an environment gives.")
    use_preset: bool = switch(True, "Start from the environment's preset, if it has one.")

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() | get_annotations(cls).keys():
            is_method = any(callable(getattr(x, name, None)) for x in cls.__bases__)
            if name in _ARGUMENTS or (
                is_method and isinstance(vars(cls).get(name), _PLAIN) and name[0] != "_"
            ):
                raise TypeError(f"no setting can be called {name!r}: give yours another name")

    @classmethod
    def fields(cls) -> dict[str, "dataclasses.Field[Any]"]:
        """Returns the settings by name. A user's subclass need not be decorated as a dataclass."""
        for each in reversed(cls.__mro__):
            if issubclass(each, Settings) and "__dataclass_fields__" not in vars(each):
                values = {k: x for k, x in vars(each).items() if isinstance(x, _PLAIN)}
                bare = {name: type(x) for name, x in values.items() if not name.startswith("_")}
                each.__annotations__ = bare | get_annotations(each)
                dataclass(frozen=True)(each)
        return {field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    def rule(cls, name: str) -> Rule:
        """Returns what a setting accepts. A subclass that only changes its default keeps that."""
        field = cls.fields()[name]
        declared = (vars(each).get("__dataclass_fields__", {}).get(name) for each in cls.__mro__)
        rules: list[Rule] = [x.metadata["rule"] for x in declared if x and "rule" in x.metadata]
        if not rules:
            return rule_for(field.default, field.type)
        return rules[0]._replace(about=next((x.about for x in rules if x.about), ""))

    @classmethod
    def set_by_subclass(cls) -> set[str]:
        """Returns the names whose defaults a user's subclass gives. No preset goes over those."""
        return {name for name, field in cls.fields().items() if "rule" not in field.metadata}

    @classmethod
    def of(cls, given: Mapping[str, Any], learner: str) -> Self:
        """Returns the `given` settings, checked, over the defaults. `learner` is for messages."""
        fields, values = cls.fields(), {}
        for name in (x for x in given if x not in fields):
            if name == "gamma":
                raise TypeError(
                    f"the discount is part of the objective: pass agg.dsum({given[name]})"
                )
            raise TypeError(f"{learner} has no setting {name!r}; {advice(name, fields)}")
        defaults = {x: fields[x].default for x in cls.set_by_subclass()}
        for name, value in {**defaults, **given}.items():
            if value is not dataclasses.MISSING and not (value is fields[name].default is None):
                values[name] = cls.rule(name).checked(name, value)
        return cls(**values)
