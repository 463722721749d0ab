"""Splits an objective into the terms of a sum, grouped by how each is best learned."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from rra.algebra.fold import Fold, Statistic, share, variables
from rra.algebra.probes import disagreement, probes
from rra_kernels import affine
from rra_kernels.graph import ONE, ZERO, Node, call, constant, leaves, ordered


def linear_terms(root: Node) -> dict[Node, float]:
    """Returns the weight of each term of `root`, read as a sum. A constant is a weight of ONE."""
    weights: dict[Node, float] = defaultdict(float, {root: 1.0})
    terms: dict[Node, float] = defaultdict(float)
    for node in reversed(ordered([root])):
        if not (weight := weights[node]):
            continue
        factors = [arg.label if arg.op == "constant" else None for arg in node.args]
        match node.op, *factors:
            case ("constant",):
                terms[ONE] += weight * node.label
            case ("add" | "sub", _, _):
                weights[node.args[0]] += weight
                weights[node.args[1]] += weight if node.op == "add" else -weight
            case ("neg", _):
                weights[node.args[0]] -= weight
            case ("mul", float(factor), _):
                weights[node.args[1]] += weight * factor
            case ("mul" | "div", _, float(factor)) if factor:
                weights[node.args[0]] += weight * factor if node.op == "mul" else weight / factor
            case _:
                terms[node] += weight
    return {node: weight for node, weight in terms.items() if weight}


def _is_discounted_extreme(statistic: Statistic) -> bool:
    """Returns whether it is a discounted maximum or minimum, which a delay only rescales."""
    step = statistic.map
    if step is None or statistic.discount == 1 or step.offset != ZERO:
        return False
    if step.high == affine.HIGHEST:
        return statistic.init == statistic.empty == -math.inf
    return step.low == affine.LOWEST and statistic.init == statistic.empty == math.inf


def is_intensive(fold: Fold) -> bool:
    """Returns whether the value is unchanged by repeating the episode, as a mean's is.

    Such a post reads only ratios of undiscounted sums.
    """
    if not all(x.is_sum and x.discount == 1 and x.init == x.empty == 0 for x in fold.statistics):
        return False
    for batch in probes(fold):
        sums = fold.run(batch, [0.0] * len(fold.statistics), reverse=False)
        (once,), (twice,) = (fold.post_function(*(k * x for x in sums)) for k in (1, 2))
        if disagreement(batch, once, twice):
            return False
    return True


def _is_average(fold: Fold) -> bool:
    """Returns whether, on two episodes of one length, an intensive value is the mean of theirs."""
    *_, batch = probes(fold)
    sums = fold.run(batch, [0.0] * len(fold.statistics), reverse=False)
    (each,), (both,) = fold.post_function(*sums), fold.post_function(*(x + _mixed(x) for x in sums))
    return not disagreement(batch, both, (each + _mixed(each)) / 2)


def _never_gains(fold: Fold) -> bool:
    """Returns whether one more step can only lower the value, as for a minimum or a drawdown."""
    *_, batch = probes(fold)
    statistics = fold.run(batch, [each.empty for each in fold.statistics], reverse=True)
    stepped = fold.update_function(*(_mixed(batch[name]) for name in fold.reads), *statistics)
    (before,), (after,) = fold.post_function(*statistics), fold.post_function(*stepped)
    with np.errstate(all="ignore"):
        return not np.any(after - before > 1e-9 * np.abs(before))


def _mixed(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the values [..., episodes] of other test episodes."""
    return np.flip(values, -1) if values.ndim else values


@dataclass(frozen=True)
class Terms:
    """post = the weighted `stationary` statistics + `intensive` + `other` + `pooled` + `offset`."""

    stationary: dict[Statistic, float]
    """The weight of each sum and discounted extreme, whose future gain is independent of time."""
    intensive: Fold
    """Means, variances and the like; see `is_intensive`."""
    other: Fold
    pooled: Fold
    offset: float

    @property
    def sparse(self) -> Fold:
        """`intensive + other`, which one step hardly moves; or nothing if `other` is all sums."""
        if not self.intensive.statistics and all(x.is_sum for x in self.other.statistics):
            return self.intensive
        post = call("add", *self.intensive.post, *self.other.post)
        return Fold(share(self.other.statistics, self.intensive.statistics), (post,))

    @cached_property
    def is_mean_or_worst_case(self) -> bool:
        """Whether the per-episode terms are means and worst cases, to which any step may matter.

        A best case is reached once, and a variance depends on the episode's own mean. A policy for
        those must know its episode so far.
        """
        return (not self.intensive.statistics or _is_average(self.intensive)) and (
            not self.other.statistics or _never_gains(self.other)
        )


@lru_cache(maxsize=256)
def split(fold: Fold) -> Terms:
    """Returns the objective's terms by kind. Raises if one mixes pooled and per-episode parts."""
    (post,) = fold.post
    by_variable = dict(zip(fold.variables, fold.statistics, strict=True))
    terms = linear_terms(post)
    offset = terms.pop(ONE, 0.0)
    stationary = {}
    intensive = other = pooled = ZERO
    for node, weight in terms.items():
        statistic = by_variable.get(node)
        weighted = call("mul", constant(weight), node)
        if statistic and (statistic.is_sum or _is_discounted_extreme(statistic)):
            stationary[statistic] = weight
        elif not leaves([node], "pooled"):
            if is_intensive(fold.only([node])):
                intensive = call("add", intensive, weighted)
            else:
                other = call("add", other, weighted)
        elif set(variables([node])) & set(ordered([node], lambda x: x.op == "pooled")):
            raise ValueError(
                "a pooled term such as sharpe() can only be added to a per-episode term, or "
                "subtracted from it: write mean() / std() for a ratio within each episode, or put "
                "pooled(...) round the other term too"
            )
        else:
            pooled = call("add", pooled, weighted)
    return Terms(
        stationary, fold.only([intensive]), fold.only([other]), fold.only([pooled]), offset
    )
