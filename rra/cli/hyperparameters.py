"""A flag for each setting of any learner, made from the settings' own declarations."""

import dataclasses
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any, get_args

import tyro

from rra.settings.learners import SETTINGS


def _flag(name: str) -> tuple[str, Any, Any]:
    """Returns the flag's name, type and default, as `make_dataclass` takes them."""
    having = {learner: x for learner, x in SETTINGS.items() if name in x.fields()}
    about = next(filter(None, (x.rule(name).about for x in having.values())))
    by_default = defaultdict(list)
    for learner, settings in having.items():
        default = settings.fields()[name].default
        values = default if isinstance(default, tuple) else [default]
        shown = " ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in values)
        by_default[shown.replace("None", "automatic")].append(learner)
    defaults = "; ".join(f"{', '.join(learners)}: {x}" for x, learners in by_default.items())
    kind: Any = next(iter(having.values())).fields()[name].type
    kind = get_args(kind)[0] if type(None) in get_args(kind) else str if kind is Any else kind
    flag = tyro.conf.arg(help=about, help_behavior_hint=f"({defaults})")
    return name, Annotated[kind | None, tyro.conf.DisallowNone, flag], None


if TYPE_CHECKING:

    @dataclasses.dataclass(frozen=True)
    class Hyperparameters: ...

else:
    _NAMES = {name: None for each in ("PPO", *SETTINGS) for name in SETTINGS[each].fields()}
    del _NAMES["optimizer_kwargs"]  # a table, for --set
    Hyperparameters = dataclasses.make_dataclass("Hyperparameters", map(_flag, _NAMES), frozen=True)
