"""An objective as data: the expression graphs of its statistics' updates and of its post."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rra.algebra.quantities import REWARD_ONLY, names_in, quantity
from rra_kernels import affine
from rra_kernels.function import Function
from rra_kernels.graph import ONE, Node, call, leaf, leaves, ordered, rebuild, reduce, substitute

MAX_STATISTICS = 1024


def variable(*identity: object) -> Node:
    """Returns a statistic's leaf in a graph. Equal identities give one leaf, in any objective."""
    return leaf("statistic", leaf("identity", identity).digest)


def variables(roots: Iterable[Node]) -> list[Node]:
    """Returns the leaves of the statistics that the graphs read."""
    return leaves(roots, "statistic")


@dataclass(frozen=True)
class Statistic:
    """One number of a fold's accumulator, with the graph that updates it."""

    variable: Node
    name: str = field(compare=False)
    init: float
    """Its value after the last reward of a terminated episode."""
    empty: float
    """Its value on no rewards: `init`, less any terminal value."""
    update: Node
    forward: Node | None = None
    """Its value once a reward is appended, if the user gave `forward` or `merge`."""
    low: float = -math.inf
    high: float = math.inf

    @cached_property
    def map(self) -> affine.Map | None:
        """The update as a clamped affine map of this statistic, or None if it is not one."""
        return affine.read(self.update, self.variable)

    @property
    def slope(self) -> float | None:
        """The constant by which the update multiplies the statistic, if it does."""
        if self.map and self.map.keep == ONE and self.map.slope.op == "constant":
            return float(self.map.slope.label)
        return None

    @property
    def discount(self) -> float:
        """The slope if it is a discount factor, in [0, 1), and otherwise 1."""
        return self.slope if self.slope is not None and 0 <= self.slope < 1 else 1.0

    @property
    def is_sum(self) -> bool:
        """Whether it adds up a function of the rewards, with or without a discount."""
        return self.map is not None and self.slope == self.discount and not self.map.bounded

    @property
    def graphs(self) -> tuple[Node, ...]:
        return (self.variable, self.update, *([self.forward] if self.forward else []))


@dataclass(frozen=True)
class Fold:
    """A right fold over an episode: its statistics, and the `post` that gives their value."""

    statistics: tuple[Statistic, ...]
    post: tuple[Node, ...]
    """One value, or one for each part of a stack. It may hold the marks "pooled" and "floored"."""

    def __post_init__(self) -> None:
        if len(self.statistics) > MAX_STATISTICS:
            raise ValueError(
                f"an objective may have {MAX_STATISTICS} statistics, not {len(self.statistics)}"
            )

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        return tuple(each.variable for each in self.statistics)

    @property
    def graphs(self) -> tuple[Node, ...]:
        """The roots of all its graphs."""
        return (*self.post, *(x for each in self.statistics for x in each.graphs))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The names of the quantities in its graphs, of which a count has none."""
        return names_in(self.graphs)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the quantities that it takes: `reads`, or else the reward."""
        return self.reads or REWARD_ONLY

    @property
    def digest(self) -> str:
        """A hash of the contents, which is the same for equal folds in any process."""
        return Node("fold", self.graphs, [(x.low, x.high) for x in self.statistics]).digest.hex()

    @property
    def names(self) -> tuple[str, ...]:
        """The statistics' names, made unique: the second with one name becomes `name_2`."""
        taken: dict[str, None] = {}
        seen: Counter[str] = Counter()
        for each in self.statistics:
            name = each.name
            while name in taken:
                seen[each.name] += 1
                name = f"{each.name}_{seen[each.name] + 1}"
            taken[name] = None
        return tuple(taken)

    def substitute(self, replacements: Mapping[Node, Node]) -> "Fold":
        """Returns the fold with each key of `replacements` replaced, in all its graphs."""
        new = dict(zip(self.graphs, substitute(self.graphs, replacements), strict=True))
        statistics = tuple(
            replace(
                x,
                variable=new[x.variable],
                update=new[x.update],
                forward=new[x.forward] if x.forward else None,
            )
            for x in self.statistics
        )
        return Fold(statistics, tuple(new[x] for x in self.post))

    def stepped(self, statistics: Sequence[Node]) -> tuple[Node, ...]:
        """Returns the graphs of `update` on these statistics and a step's quantities."""
        updates = [each.update for each in self.statistics]
        return substitute(updates, dict(zip(self.variables, statistics, strict=True)))

    def value(self, statistics: Sequence[Node]) -> tuple[Node, ...]:
        """Returns the graphs of `post(statistics)`."""
        return substitute(unmarked(self.post), dict(zip(self.variables, statistics, strict=True)))

    @cached_property
    def update_function(self) -> Function:
        """The update, as a function of the quantities in `reads` and then the statistics."""
        return Function([*map(quantity, self.reads), *self.variables], self.stepped(self.variables))

    @cached_property
    def post_function(self) -> Function:
        return Function(self.variables, unmarked(self.post))

    def run(
        self, episode: Mapping[str, Any], start: Sequence[Any], *, reverse: bool
    ) -> tuple[NDArray[Any], ...]:
        """Returns the statistics after `update` has taken each step of the quantities [T, ...].

        With `reverse` it takes the last step first, as the right fold does.
        """
        statistics = tuple(map(np.asarray, start))
        update, count = self.update_function, len(self.reads)
        arrays = [episode[name] for name in self.reads] or list(episode.values())
        for step in zip(*(x[::-1] if reverse else x for x in arrays), strict=True):
            statistics = update(*step[:count], *statistics)
        return statistics

    def only(self, post: Iterable[Node]) -> "Fold":
        """Returns a fold with this other post, and only the statistics that it needs."""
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
        """Returns the fold with each `floor_in_training` applied, which keeps its ratios finite."""

        def visit(node: Node, args: list[Node]) -> Node:
            return call("maximum", *args) if node.op == "floored" else rebuild(node, args)

        return replace(self, post=reduce(self.post, visit))


def unmarked(roots: Iterable[Node]) -> tuple[Node, ...]:
    """Returns the graphs without the marks "pooled" and "floored"."""

    def visit(node: Node, args: list[Node]) -> Node:
        return args[0] if node.op in ("pooled", "floored") else rebuild(node, args)

    return reduce(roots, visit)


def share(*groups: Iterable[Statistic]) -> tuple[Statistic, ...]:
    """Returns the groups' distinct statistics, in the order of their first appearance."""
    shared: dict[Node, Statistic] = {}
    for group in groups:
        for each in group:
            first = shared.setdefault(each.variable, each)
            if first != each:
                low, high = max(first.low, each.low), min(first.high, each.high)
                forward = first.forward or each.forward
                shared[each.variable] = replace(first, low=low, high=high, forward=forward)
    return tuple(shared.values())


def canonicalise(fold: Fold, keep_duplicates: bool = True) -> Fold:
    """Returns the fold with each statistic's leaf derived from what the statistic computes.

    Equal statistics then have one leaf, and are shared when objectives combine. Mutually recursive
    statistics are identified together, as a group. With `keep_duplicates`, equal statistics within
    this fold stay distinct, as its author listed them.
    """
    # The statistics may share one large expression of the quantities, so it is walked only once.
    fixed: dict[Node, Node] = {}
    for node in ordered(each.update for each in fold.statistics):
        if node.op != "statistic" and all(arg in fixed for arg in node.args):
            fixed[node] = node
    identities: dict[Node, Node] = {}
    waiting, own = list(fold.statistics), set(fold.variables)
    reads = {
        each.variable: own.intersection(ordered([each.update], fixed.__contains__))
        - {each.variable}
        for each in waiting
    }
    while waiting:
        ready = next((x for x in waiting if reads[x.variable] <= identities.keys()), None)
        group = [ready] if ready else list(waiting)
        local = {each.variable: leaf("own", index) for index, each in enumerate(group)}
        updates = substitute([each.update for each in group], fixed | identities | local)
        content = [(x.init, x.empty, y.digest) for x, y in zip(group, updates, strict=True)]
        for index, each in enumerate(group):
            identity = variable(content, index)
            while keep_duplicates and identity in identities.values():
                identity = variable(identity.label)
            identities[each.variable] = identity
        waiting = [each for each in waiting if each.variable not in identities]
    renamed = fold.substitute(identities)
    return Fold(share(renamed.statistics), renamed.post)
