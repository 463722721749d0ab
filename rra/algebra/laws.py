"""Tests an aggregator against what its definition claims."""

from dataclasses import dataclass

import numpy as np

from rra.algebra.aggregator import Aggregator
from rra.algebra.fold import Fold
from rra.algebra.forward import NotForward, forward
from rra.algebra.parser import as_objective
from rra.algebra.probes import disagreement, probes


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


def check_laws(objective: Aggregator | str, low: float = -np.inf, high: float = np.inf) -> Laws:
    """Tests the objective on seeded episodes, with rewards between `low` and `high`.

    The laws: no value is NaN; each statistic stays within its bounds; and `forward` or `merge`,
    where given, agrees with `update`.
    """
    objective = as_objective(objective)
    fold = objective.fold
    broken: dict[str, str] = {}
    order_free = True
    random = np.random.default_rng(0)

    def require(law: str, example: str | None) -> None:
        if example:
            broken.setdefault(law, example)

    for batch in probes(fold):
        rewards = batch.clip(low, high)
        statistics = fold.run(rewards[::-1], objective.init)
        for name, each, found in zip(fold.names, fold.statistics, statistics, strict=True):
            bounded = np.clip(found, each.low, each.high)
            require(f"{name} stays within its bounds", disagreement(rewards, found, bounded))
        values = fold.post_function(*statistics)
        for value in values:
            if np.isnan(value).any():
                episode = rewards[:8, np.argmax(np.isnan(value))].round(4).tolist()
                require("the value is a number", f"it is NaN on rewards that begin {episode}")
        for reordered in (rewards, random.permutation(rewards)):
            others = fold.post_function(*fold.run(reordered, objective.init))
            order_free &= not any(map(disagreement, [rewards] * len(values), others, values))

    declared = fold.only(each.variable for each in fold.statistics if each.forward)
    require("forward or merge agrees with update", _forward_error(declared))
    return Laws(broken, order_free, runs_forwards=_forward_error(fold) is None)


def _forward_error(fold: Fold) -> str | None:
    try:
        forward(fold)
    except NotForward as error:
        return str(error)
    return None
