"""An objective as data: its statistics' updates and its post, all graphs."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rra_kernels import affine
from rra_kernels.function import Function
from rra_kernels.graph import ONE, Node, call, leaf, leaves, rebuild, reduce, substitute
from rra_kernels.scan import column

REWARD = column("rewards")
MOST_STATISTICS = 1024


def variable(*identity: object) -> Node:
    """A statistic's value in a graph. Equal identities are one statistic, in whatever objective."""
    return leaf("statistic", leaf("identity", identity).digest)


def variables(roots: Iterable[Node]) -> list[Node]:
    return leaves(roots, "statistic")


@dataclass(frozen=True)
class Statistic:
    variable: Node
    name: str = field(compare=False)
    init: float
    """Its value after the last reward of a terminated episode."""
    empty: float
    """Its value on no rewards: `init`, less any terminal value."""
    update: Node
    forward: Node | None = None
    """Its value once the reward is appended, where the author has said."""
    low: float = -math.inf
    high: float = math.inf

    @cached_property
    def map(self) -> affine.Map | None:
        return affine.read(self.update, self.variable)

    @property
    def slope(self) -> float | None:
        """The constant by which the update multiplies the statistic, if it does."""
        if self.map and self.map.keep == ONE and self.map.slope.op == "constant":
            return float(self.map.slope.label)
        return None

    @property
    def discount(self) -> float:
        return self.slope if self.slope is not None and 0 <= self.slope < 1 else 1.0

    @property
    def is_sum(self) -> bool:
        """Whether it adds up a function of the rewards, with or without a discount."""
        return self.map is not None and self.slope == self.discount and not self.map.bounded

    def substitute(self, replacements: dict[Node, Node]) -> "Statistic":
        own, update, *forward = substitute(self.graphs, replacements)
        return replace(self, variable=own, update=update, forward=forward[0] if forward else None)

    @property
    def graphs(self) -> tuple[Node, ...]:
        return (self.variable, self.update, *([self.forward] if self.forward else []))


@dataclass(frozen=True)
class Fold:
    statistics: tuple[Statistic, ...]
    post: tuple[Node, ...]
    """One value, or one for each part of a stack. It may hold the marks "pooled" and "floored"."""

    def __post_init__(self) -> None:
        if len(self.statistics) > MOST_STATISTICS:
            raise ValueError(
                f"an objective may have {MOST_STATISTICS} statistics, not {len(self.statistics)}"
            )

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        return tuple(each.variable for each in self.statistics)

    @property
    def digest(self) -> str:
        """The same for equal folds, in any process."""
        graphs = (*self.post, *(x for each in self.statistics for x in each.graphs))
        return Node("fold", graphs, [(x.low, x.high) for x in self.statistics]).digest.hex()

    @property
    def names(self) -> tuple[str, ...]:
        """Unique: a name's second bearer becomes `name_2`."""
        taken: dict[str, None] = {}
        seen: Counter[str] = Counter()
        for each in self.statistics:
            name = each.name
            while name in taken:
                seen[each.name] += 1
                name = f"{each.name}_{seen[each.name] + 1}"
            taken[name] = None
        return tuple(taken)

    def stepped(self, statistics: Sequence[Node]) -> tuple[Node, ...]:
        """The graphs of `update(REWARD, statistics)`."""
        updates = [each.update for each in self.statistics]
        return substitute(updates, dict(zip(self.variables, statistics, strict=True)))

    def value(self, statistics: Sequence[Node]) -> tuple[Node, ...]:
        """The graphs of `post(statistics)`."""
        return substitute(unmarked(self.post), dict(zip(self.variables, statistics, strict=True)))

    @cached_property
    def update_function(self) -> Function:
        return Function([REWARD, *self.variables], self.stepped(self.variables))

    @cached_property
    def post_function(self) -> Function:
        return Function(self.variables, unmarked(self.post))

    def run(self, rewards: Iterable[Any], start: Sequence[Any]) -> tuple[NDArray[Any], ...]:
        """The statistics after `update` has taken `rewards`, in the order given."""
        statistics = tuple(map(np.asarray, start))
        for reward in rewards:
            statistics = self.update_function(reward, *statistics)
        return statistics

    def only(self, post: Iterable[Node]) -> "Fold":
        """Another post, with just the statistics that it needs."""
        post = tuple(post)
        by_variable = dict(zip(self.variables, self.statistics, strict=True))
        needed: set[Node] = set()
        pending = variables(post)
        while pending:
            if (each := pending.pop()) not in needed:
                needed.add(each)
                pending += variables(by_variable[each].graphs)
        return Fold(tuple(x for x in self.statistics if x.variable in needed), post)

    def for_training(self) -> "Fold":
        """With the floors that keep a ratio finite."""

        def visit(node: Node, args: list[Node]) -> Node:
            return call("maximum", *args) if node.op == "floored" else rebuild(node, args)

        return replace(self, post=reduce(self.post, visit))


def unmarked(roots: Iterable[Node]) -> tuple[Node, ...]:
    def visit(node: Node, args: list[Node]) -> Node:
        return args[0] if node.op in ("pooled", "floored") else rebuild(node, args)

    return reduce(roots, visit)


def share(*groups: Iterable[Statistic]) -> tuple[Statistic, ...]:
    """The statistics in order of first appearance, each once."""
    shared: dict[Node, Statistic] = {}
    for group in groups:
        for each in group:
            first = shared.setdefault(each.variable, each)
            if first != each:
                low, high = max(first.low, each.low), min(first.high, each.high)
                forward = first.forward or each.forward
                shared[each.variable] = replace(first, low=low, high=high, forward=forward)
    return tuple(shared.values())


def identified(fold: Fold) -> Fold:
    """The fold with each statistic's variable derived from what it computes, so equals can meet.

    Statistics that read each other in a circle are identified together, as a group.
    """
    identities: dict[Node, Node] = {}
    waiting = list(fold.statistics)
    reads = {each.variable: set(variables([each.update])) - {each.variable} for each in waiting}
    while waiting:
        ready = next((x for x in waiting if reads[x.variable] <= identities.keys()), None)
        group = [ready] if ready else list(waiting)
        local = {each.variable: leaf("own", index) for index, each in enumerate(group)}
        updates = substitute([each.update for each in group], identities | local)
        content = [(x.init, x.empty, y.digest) for x, y in zip(group, updates, strict=True)]
        for index, each in enumerate(group):
            identity = variable(content, index)
            while identity in identities.values():  # an author's own duplicates stay apart
                identity = variable(identity.label)
            identities[each.variable] = identity
        waiting = [each for each in waiting if each.variable not in identities]
    statistics = tuple(each.substitute(identities) for each in fold.statistics)
    return Fold(statistics, substitute(fold.post, identities))
