"""Each batched function's equations, written once as a scan that every back end runs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from rra.algebra import Aggregator
from rra.algebra.fold import Fold
from rra.algebra.forward import Forward, NotForward, forward
from rra.algebra.quantities import bound_to_columns, names_in, quantity
from rra_kernels.graph import Node, substitute
from rra_kernels.scan import FIRST, Scan, column, flag, state, states
from rra_kernels.symbols import Symbol, apply, number


def select(conditions: Sequence[Node], yes: object, no: object) -> Node:
    """Returns the graph that is `yes` where any of the conditions holds, and otherwise `no`."""
    if not conditions:
        return number(no)
    test = Symbol(conditions[0])
    for condition in conditions[1:]:
        test |= Symbol(condition)
    return apply("where", test, yes, no).node


def flags(given: Collection[str], *names: str) -> list[Node]:
    """Returns the leaves of those of the named flags that the caller gave."""
    return [flag(name) for name in names if name in given]


def _suffix(fold: Fold, given: Collection[str], lam: float, n_step: int | None) -> Scan:
    """Returns the backward scan whose one output is `stat`; see `rra.statistics`."""
    truncated = flags(given, "truncated")
    tails = []
    for index, statistic in enumerate(fold.statistics):
        later = Symbol(state(index))
        if "next_values" in given:
            bootstrap = Symbol(column("next_values", index))
            mixed = (
                bootstrap
                if lam == 0
                else later
                if lam == 1
                else (1 - lam) * bootstrap + lam * later
            )
            tail = select([*truncated, FIRST], bootstrap, mixed)
        else:
            tail = select(truncated, statistic.empty, later)
        tails.append(select(flags(given, "terminated"), statistic.init, tail))
    stat = fold.stepped(tails)
    if lam == 0:
        return Scan((), (), (stat,))
    return Scan(tuple(x.empty for x in fold.statistics), stat, (stat,), reverse=True, window=n_step)


def forward_of(fold: Fold, objective: Aggregator) -> Forward:
    """Returns the left fold of a part of `objective`, or raises an error that names it."""
    try:
        return forward(fold)
    except NotForward as error:
        raise NotForward(
            f'{objective} cannot run forwards, so it trains with method="suffix" only: {error}'
        ) from None


def appended(
    left_fold: Forward, before: Sequence[Node], given: Collection[str]
) -> tuple[tuple[Node, ...], Node]:
    """Returns the running statistic with this row's reward appended, and its value."""
    after = left_fold.fold.stepped(before)
    by_variable = dict(zip(left_fold.fold.variables, after, strict=True))
    on_truncation, on_termination = substitute(
        [left_fold.fold.post[0], left_fold.terminated[0]], by_variable
    )
    return after, select(flags(given, "terminated"), on_termination, on_truncation)


def held(value: Node, previous: Node, ends: Sequence[Node]) -> Node:
    """Returns `value`, or `previous` while it is undefined, as top_k is on too few rewards.

    A quantity that is NaN passes through, and so does any value at the end of an episode.
    """
    defined = abs(Symbol(value)) < math.inf
    missing = [Symbol(quantity(name)).isnan().node for name in names_in([value])]
    return select([defined.node, *missing, *ends], value, previous)


def restarting(
    initial: Sequence[float], after: Sequence[Node], ends: Sequence[Node], *outputs: Sequence[Node]
) -> Scan:
    """Returns a forward scan whose state becomes `after`, or `initial` where an episode ends."""
    step = tuple(select(ends, start, node) for start, node in zip(initial, after, strict=True))
    return Scan(tuple(initial), step, tuple(map(tuple, outputs)))


def _forward(function: str, objective: Aggregator, given: Collection[str]) -> Scan:
    """Returns the forward scan of `running` or `signals`."""
    left_fold = forward_of(objective.fold, objective)
    initial = [each.empty for each in left_fold.fold.statistics]
    ends = flags(given, "terminated", "truncated")
    after, value = appended(left_fold, states(len(initial)), given)
    if function == "running":
        return restarting(initial, after, ends, after)
    objective.single_value()
    if objective.is_pooled:
        raise ValueError(
            f"{objective} is pooled, so its signals depend on other episodes: use rra.Tracker"
        )
    previous = state(len(initial))
    value = held(value, previous, ends)
    return restarting([*initial, 0.0], [*after, value], ends, [apply("sub", value, previous).node])


def scan_for(
    function: str, objective: Aggregator, given: Collection[str], lam: float, n_step: int | None
) -> Scan:
    """Returns the scan of the batched `function`, when it is given the inputs of these names."""
    if function in ("running", "signals"):
        return _forward(function, objective, given)
    fold = objective.fold
    scan = _suffix(fold, given, 0.0 if n_step == 1 else lam, n_step)
    (stat,) = scan.outputs
    if function == "returns":
        return replace(scan, outputs=(fold.value(stat),))
    if function == "gae":
        expected = fold.value([column("values", index) for index in range(objective.size)])
        pairs = zip(fold.value(stat), expected, strict=True)
        return replace(scan, outputs=(tuple(apply("sub", *pair).node for pair in pairs), stat))
    return scan


def reading_columns(scan: Scan, keys: Sequence[str]) -> Scan:
    """Returns the scan with its quantities read from input arrays; see `bound_to_columns`."""
    step, *outputs = (bound_to_columns(x, keys) for x in (scan.step, *scan.outputs))
    return replace(scan, step=step, outputs=tuple(outputs))
