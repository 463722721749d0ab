"""Tests an aggregator against what its definition claims."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rra.algebra.aggregator import Aggregator
from rra.algebra.fold import Fold
from rra.algebra.forward import NotForward, forward
from rra.algebra.parser import as_objective
from rra.algebra.probes import describe, disagreement, probes
from rra.algebra.quantities import common_length

Limit = float | Mapping[str, float]


@dataclass(frozen=True)
class Laws:
    """The result of `check_laws`. It is true if no law is broken."""

    broken: dict[str, str]
    """Each broken law, with an example."""
    order_free: bool
    runs_forwards: bool

    def __bool__(self) -> bool:
        return not self.broken

    def __str__(self) -> str:
        lines = [f"broken: {law}: {example}" for law, example in self.broken.items()]
        order = "does not matter" if self.order_free else "matters"
        methods = "both methods" if self.runs_forwards else "`suffix` only"
        summary = f"The order of the rewards {order}. It trains with {methods}."
        return "\n".join([*(lines or ["No law is broken."]), summary])


def _limits(given: Limit, inputs: tuple[str, ...], default: float) -> dict[str, float]:
    """Returns one end of the range of each input."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(inputs, given)
    if unread := [name for name in given if name not in inputs]:
        raise ValueError(f"a range is given for {unread[0]!r}, but the objective reads {inputs}")
    return {name: given.get(name, default) for name in inputs}


def check_laws(objective: Aggregator | str, low: Limit = -np.inf, high: Limit = np.inf) -> Laws:
    """Tests the objective on seeded episodes, with quantities between `low` and `high`.

    The laws: no value is NaN; each statistic stays within its bounds; and `forward` or `merge`,
    where given, agrees with `update`. Each limit is one number, or a mapping from names to numbers.
    """
    objective = as_objective(objective)
    fold = objective.fold
    lows, highs = _limits(low, fold.inputs, -np.inf), _limits(high, fold.inputs, np.inf)
    broken: dict[str, str] = {}
    order_free = True
    random = np.random.default_rng(0)

    def require(law: str, example: str | None) -> None:
        if example:
            broken.setdefault(law, example)

    for unclipped in probes(fold):
        batch = {name: x.clip(lows[name], highs[name]) for name, x in unclipped.items()}
        statistics = fold.run(batch, objective.init, reverse=True)
        for name, each, found in zip(fold.names, fold.statistics, statistics, strict=True):
            bounded = np.clip(found, each.low, each.high)
            require(f"{name} stays within its bounds", disagreement(batch, found, bounded))
        values = fold.post_function(*statistics)
        for value in values:
            if np.isnan(value).any():
                episode = describe(batch, int(np.argmax(np.isnan(value))))
                require("the value is a number", f"it is NaN on {episode}")
        order = random.permutation(common_length(batch))
        for reordered in (batch, {name: x[order] for name, x in batch.items()}):
            others = fold.post_function(*fold.run(reordered, objective.init, reverse=False))
            order_free &= not any(map(disagreement, [batch] * len(values), others, values))

    declared = fold.only(each.variable for each in fold.statistics if each.forward)
    require("forward or merge agrees with update", _forward_error(declared))
    return Laws(broken, order_free, runs_forwards=_forward_error(fold) is None)


def _forward_error(fold: Fold) -> str | None:
    try:
        forward(fold)
    except NotForward as error:
        return str(error)
    return None
