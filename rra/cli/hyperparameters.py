"""A flag for each setting of any learner, made from the settings' own declarations."""

import dataclasses
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any, get_args

import tyro

from rra.settings.learners import SETTINGS


def _flag(name: str) -> tuple[str, Any, Any]:
    declared = {
        learner: field
        for learner, settings in SETTINGS.items()
        for field in dataclasses.fields(settings)
        if field.name == name
    }
    every = (
        x
        for each in SETTINGS.values()
        for base in each.__mro__[:-1]
        for x in dataclasses.fields(base)
    )
    about = next(x.metadata["about"] for x in every if x.name == name and x.metadata["about"])
    by_default = defaultdict(list)
    for learner, field in declared.items():
        values = field.default if isinstance(field.default, tuple) else [field.default]
        shown = " ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in values)
        by_default[shown.replace("None", "automatic")].append(learner)
    defaults = "; ".join(f"{', '.join(learners)}: {x}" for x, learners in by_default.items())
    kind: Any = next(iter(declared.values())).type
    kind = get_args(kind)[0] if type(None) in get_args(kind) else kind
    flag = tyro.conf.arg(help=about, help_behavior_hint=f"({defaults})")
    return name, Annotated[kind | None, tyro.conf.DisallowNone, flag], None


if TYPE_CHECKING:

    @dataclasses.dataclass(frozen=True)
    class Hyperparameters: ...

else:
    _NAMES = {
        x.name: None for each in ("PPO", *SETTINGS) for x in dataclasses.fields(SETTINGS[each])
    }
    Hyperparameters = dataclasses.make_dataclass("Hyperparameters", map(_flag, _NAMES), frozen=True)
