"""Turns a right fold into a left fold, which the `episode` method runs as rewards arrive."""

from dataclasses import dataclass, replace
from functools import lru_cache

from rra.algebra.fold import Fold, Statistic, share, unmarked, variable, variables
from rra.algebra.probes import disagreement, probes
from rra_kernels import affine
from rra_kernels.function import Function
from rra_kernels.graph import ONE, Node, constant, reduce, substitute


class NotForward(ValueError):
    """The objective cannot be computed as its rewards arrive."""


@dataclass(frozen=True)
class Forward:
    """An objective as a left fold."""

    fold: Fold
    """Its update appends a reward, and its post is the value of the rewards so far."""
    terminated: tuple[Node, ...]
    """The post at termination, with any terminal value."""


def _is_commutative(statistic: Statistic) -> bool:
    """Returns whether it is a plain sum, product, maximum or minimum, which ignores order."""
    if statistic.map is None or statistic.map.keep != ONE:
        return False
    return sum(x != y for x, y in zip(statistic.map, affine.IDENTITY, strict=True)) <= 1


def _composed(statistic: Statistic, step: affine.Map) -> tuple[list[Statistic], affine.Map]:
    """Returns statistics that carry the composition of the steps so far, and that map.

    The map takes the statistic of the later rewards to the statistic of the whole episode.
    """
    fields = {
        name: variable(
            name, field.digest if name in ("keep", "slope") else statistic.variable.digest
        )
        for name, field, neutral in zip(step._fields, step, affine.IDENTITY, strict=True)
        if field != neutral
    }
    prefix = affine.Map(**fields)
    appended = affine.compose(step, prefix, positive=affine.is_positive(step.slope))
    titles = {"keep": "open", "slope": "discount"}
    statistics = []
    for name, own in fields.items():
        start = getattr(affine.IDENTITY, name).label
        title = titles.get(name, statistic.name)
        statistics.append(Statistic(own, title, start, start, getattr(appended, name)))
    return statistics, prefix


def _parts_reading_only(post: tuple[Node, ...], allowed: set[Node]) -> list[Node]:
    """Returns the largest subexpressions of `post` that read only the `allowed` statistics."""
    parts: list[Node] = []

    def visit(node: Node, inside: list[bool]) -> bool:
        if all(inside):
            return node.op != "statistic" or node in allowed
        parts.extend(arg for arg, fits in zip(node.args, inside, strict=True) if fits)
        return False

    whole = reduce(post, visit)
    return parts + [node for node, fits in zip(post, whole, strict=True) if fits]


def _verify(claimed: Fold) -> None:
    """Raises NotForward unless folding test episodes from the left and the right agrees."""
    parts = Function(claimed.variables, claimed.post)
    left_fold = [replace(each, update=each.forward or each.update) for each in claimed.statistics]
    start = [each.empty for each in claimed.statistics]
    for batch in probes(claimed):
        found = parts(*Fold(tuple(left_fold), ()).run(batch, start, reverse=False))
        expected = parts(*claimed.run(batch, start, reverse=True))
        for pair in zip(found, expected, strict=True):
            if example := disagreement(batch, *pair):
                if any(each.forward for each in claimed.statistics):
                    raise NotForward(f"its `forward` or `merge` disagrees with `update`: {example}")
                raise NotForward(
                    f"the order of its rewards matters (taken in reverse, {example}), and it has "
                    "no `forward` or `merge`"
                )


@lru_cache(maxsize=256)
def forward(fold: Fold) -> Forward:
    """Returns the left fold that has the same value, or raises NotForward.

    For an affine update, such as a discount, it is derived exactly. Any other update, and a user's
    `forward` or `merge`, is checked on test episodes.
    """
    post = unmarked(fold.post)
    declared = fold.only(x.variable for x in fold.statistics if x.map is None or x.forward)
    statistics: list[Statistic] = []
    on_truncation: dict[Node, Node] = {}
    on_termination: dict[Node, Node] = {}
    for each in fold.statistics:
        plain = each.init == each.empty
        if each.variable in declared.variables and not plain:
            raise NotForward(f"its statistic {each.name!r} has a terminal value but is no sum")
        if (
            each.map is None
            or each.variable in declared.variables
            or (plain and _is_commutative(each))
        ):
            statistics.append(replace(each, update=each.forward or each.update, forward=None))
        else:
            fields, prefix = _composed(each, each.map)
            statistics += fields
            on_truncation[each.variable] = affine.evaluate(prefix, constant(each.empty))
            on_termination[each.variable] = affine.evaluate(prefix, constant(each.init))
    parts = [x for x in _parts_reading_only(post, set(declared.variables)) if variables([x])]
    if parts:
        _verify(Fold(declared.statistics, tuple(parts)))
    return Forward(
        Fold(share(statistics), substitute(post, on_truncation)), substitute(post, on_termination)
    )
