"""The `episode` method's equations: an objective as signals whose discounted sums make it up."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np

from rra.algebra import Aggregator
from rra.algebra.fold import Fold, Statistic, share
from rra.algebra.quantities import names_in, quantity
from rra.algebra.terms import split
from rra.targets.recursions import appended, forward_of, held, restarting, select
from rra_kernels.function import Function
from rra_kernels.graph import ZERO, Node, call, ordered
from rra_kernels.scan import column, flag, state
from rra_kernels.symbols import Symbol, apply

ELAPSED = column("elapsed")
"""The episode's steps, this one included."""
TERMINATED, TRUNCATED = flag("terminated"), flag("truncated")
_ENDS = TERMINATED, TRUNCATED
_FAR = 1e30  # where a discounted extreme stops growing: past any reward, and short of float32's end


class Scaling(IntEnum):
    """How a number is to be scaled for a network."""

    NONE = 0
    STANDARDISE = 1
    BY_LARGEST = 2


class Channels:
    """A scan whose outputs are each step's signals, then the state and features after the step.

    Terms of one discount share a channel, and each pooled statistic has one of its own, at the end.
    The features are what an agent must see of the episode so far. The first of them are the
    discounted extremes, which are also the first of the state.
    """

    def __init__(self, objective: Aggregator, time_limit: int | None) -> None:
        objective.single_value()
        self.inputs = objective.inputs
        terms = split(objective.fold)
        self.offset = terms.offset
        """What the objective holds beyond its signals."""
        self.pooled = terms.pooled.for_training()
        self.extremes = [each for each in terms.stationary if not each.is_sum]
        variables = [*map(quantity, self.inputs), *(each.variable for each in self.extremes)]
        self._alone = Function(variables, [each.update for each in self.extremes])
        self.reach = np.array([max(2, 1 / each.discount) for each in self.extremes], float)
        """Past this many times the largest of its `step_sizes`, no step can move an extreme."""
        self.averaged: list[int] = []
        """Where in the state the sums are whose usual step is the input "typical"."""
        self._initial: list[float] = []
        self._after: list[Node] = []
        self._features: list[tuple[str, Node, float, Scaling]] = []

        gains: dict[float, Symbol] = defaultdict(lambda: Symbol(ZERO))
        for each in self.extremes:
            gains[each.discount] += terms.stationary[each] * self._extreme(each)
        for index, each in enumerate(self.extremes):
            self._started(each.name, self._after[index], each.empty)
        for each, weight in terms.stationary.items():
            if each.is_sum:
                gains[each.discount] += weight * _increment(each)
                self.offset += weight * each.empty
        self.undiscounted_sums = gains.get(1.0, Symbol(ZERO)).node
        """Their part of the undiscounted channel's signal."""
        self.terms = terms
        first = len(self._features)
        if terms.intensive.statistics or terms.other.statistics:
            gains[1.0] += self._per_episode(objective, terms.intensive, terms.other, time_limit)
        self.per_episode_features = slice(first, len(self._features))
        signals = [*gains.values(), *map(_increment, self.pooled.statistics)] or [Symbol(ZERO)]
        self.discounts = np.array([*gains, *(x.discount for x in self.pooled.statistics)] or [1.0])
        self.undiscounted = int(self.discounts.argmax())
        """The channel of the per-episode terms, if there are any."""
        self.names = [*(f"gamma_{x:g}" for x in gains), *self.pooled.names] or ["gamma_1"]
        """Of the channels: a discount, or a pooled statistic."""

        longest = float(self.discounts.max())
        if time_limit and longest == 1:
            left = apply("maximum", time_limit - Symbol(ELAPSED), 0)
            self._features.append(("steps left", left.node, time_limit, Scaling.STANDARDISE))
        self.fading = np.flatnonzero(self.discounts < longest)
        """The channels whose weight falls with time, against the others'. The last features."""
        for discount in self.discounts[self.fading]:
            fade = (float(discount) / longest) ** Symbol(ELAPSED)
            self._features.append((f"weight of gamma {discount}", fade.node, 1, Scaling.NONE))

        self.feature_names = tuple(each[0] for each in self._features)
        self.first_features = np.array([each[2] for each in self._features], float)
        self.scalings = [each[3] for each in self._features]
        self.feature_inputs = names_in([*self._after, *(x[1] for x in self._features)])
        """The quantities that an agent needs in order to act."""
        outputs = [*(x.node for x in signals), *self._after, *(x[1] for x in self._features)]
        self.scan = restarting(self._initial, self._after, _ENDS, outputs)

    def step_sizes(self, inputs: Sequence[Any]) -> list[Any]:
        """Returns the value that each discounted extreme gives to each step on its own."""
        return list(self._alone(*inputs, *(each.empty for each in self.extremes)))

    def _carry(self, initial: float) -> Node:
        """A new number in the state. Its value after the step must be appended to `_after`."""
        self._initial.append(initial)
        return state(len(self._initial) - 1)

    def _started(self, name: str, value: Node, empty: float) -> None:
        if math.isinf(empty):
            finite = Symbol(value).isfinite()
            self._features.append((f"has {name}", select([finite.node], 1, 0), 0, Scaling.NONE))

    def _show(self, name: str, value: Node, empty: float, scaling: Scaling) -> None:
        """A number that is still infinite reads as 0, beside the flag of `_started`."""
        if math.isinf(empty):
            value, empty = _finite_or_zero(Symbol(value)).node, 0
        self._features.append((name, value, empty, scaling))

    def _show_binding_sides(self, value: Node, statistics: set[Node]) -> None:
        """Flags which side binds, where the value takes the lesser or greater of two quantities'.

        Only that side's gains count, and a network would struggle to find so sharp an edge.
        """
        for node in ordered([value], statistics.__contains__) if len(self.inputs) > 1 else ():
            if node.op in ("minimum", "maximum") and node not in statistics:
                left, right = (names_in([each]) for each in node.args)
                if left and right and left != right:
                    is_less = call("lt", *sorted(node.args, key=lambda x: names_in([x])))
                    name = " < ".join(", ".join(x) for x in sorted([left, right]))
                    self._features.append((name, select([is_less], 1, 0), 0, Scaling.NONE))

    def _extreme(self, statistic: Statistic) -> Symbol:
        """Carries u = p / gamma^t, so that the step's gain need not know the time."""
        carried = Symbol(self._carry(statistic.empty))
        gamma = statistic.discount
        assert statistic.map is not None
        new = carried.clamp(Symbol(statistic.map.low), Symbol(statistic.map.high))
        self._after.append((new / gamma).clamp(-_FAR, _FAR).node)
        self._show(statistic.name, self._after[-1], statistic.empty, Scaling.BY_LARGEST)
        return apply("sub", new, _finite_or_zero(carried))

    def _per_episode(
        self, objective: Aggregator, intensive: Fold, other: Fold, time_limit: int | None
    ) -> Symbol:
        """The step's change in a potential, which at the episode's end is the terms' value."""
        onward = forward_of(other, objective)
        statistics = share(onward.fold.statistics, intensive.statistics)
        before = {each.variable: self._carry(each.empty) for each in statistics}
        after = Fold(statistics, ()).stepped(list(before.values()))
        self._after += after
        for name, each, value in zip(Fold(statistics, ()).names, statistics, after, strict=True):
            self._show(name, value, each.empty, Scaling.STANDARDISE)
            self._started(name, value, each.empty)

        carried = [before[variable] for variable in onward.fold.variables]
        running, potential = appended(onward, carried, ["terminated"])
        self._show_binding_sides(onward.fold.value(running)[0], set(after))
        sums = [after[list(before).index(variable)] for variable in intensive.variables]
        (ratios,) = intensive.value(sums)
        if time_limit and sums:
            self.averaged = [self._after.index(each) for each in sums]
            ratios = select(_ENDS, ratios, _forecast(intensive, sums, time_limit))
        previous = self._carry(0.0)
        self._after.append(held(apply("add", potential, ratios).node, previous, _ENDS))
        return apply("sub", self._after[-1], previous)


def _finite_or_zero(value: Symbol) -> Symbol:
    return apply("where", value.isfinite(), value, 0)


def _forecast(intensive: Fold, sums: list[Node], time_limit: int) -> Symbol:
    """The value at the limit if the steps left are typical, less those steps' share of it.

    A running mean or variance swings at first and then hardly moves, and a critic would have to
    learn to undo that. This moves at each step by what the step does to the final value. Where no
    typical step is known (NaN), the episode's own average stands in.
    """
    left = apply("maximum", time_limit - Symbol(ELAPSED), 0)
    given = [Symbol(column("typical", index)) for index in range(len(sums))]
    pairs = list(zip(map(Symbol, sums), given, strict=True))
    steps = [apply("where", x.isnan(), total / Symbol(ELAPSED), x) for total, x in pairs]
    final = [(total + left * step).node for (total, _), step in zip(pairs, steps, strict=True)]
    (whole,), (usual,) = intensive.value(final), intensive.value([step.node for step in steps])
    return Symbol(whole) - left / time_limit * Symbol(usual)


def _increment(statistic: Statistic) -> Symbol:
    """What a step adds to a sum, counted from the sum's value on no rewards."""
    assert statistic.map is not None
    gamma, empty = statistic.discount, statistic.empty
    terminal = apply("where", TERMINATED, gamma * (statistic.init - empty), 0)
    return Symbol(statistic.map.offset) - (1 - gamma) * empty + terminal


channels_of = lru_cache(maxsize=64)(Channels)
