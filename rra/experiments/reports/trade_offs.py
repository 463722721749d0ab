"""Where the groups of a sweep over several objectives lie on what those objectives trade off."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from rra.agents.sampling.spaces import Array
from rra.algebra import Aggregator
from rra.experiments.reports.decomposition import Decomposition
from rra.experiments.reports.findings import Group

_MOST_AXES = 4  # which make six pairs
_ROUNDING = 1e-9  # relative: means this close are a tie


class Axis(NamedTuple):
    """A term or a score, measured on each of G groups."""

    title: str
    direction: int
    """1 if higher is better, -1 if lower is, and 0 if the objectives do not agree."""
    means: Array
    """[G]: the mean over the seeds, which is NaN where a run has kept too little."""
    margins: Array
    """[G]: half the width of its 95% interval."""


def axes_of(groups: Sequence[Group]) -> list[Axis]:
    """Returns the runs' scores if they have two or more, or else their objectives' terms.

    There are `_MOST_AXES` at most, and none unless the groups have several objectives.
    """
    texts = dict.fromkeys(group.plan.objective for group in groups)
    if len(texts) < 2:
        return []
    read = groups[0].seeds[0].objective
    decomposition = Decomposition([x for x in map(read, texts) if x])

    @cache
    def measured(scored: Aggregator | str) -> Array:
        return np.array([group.score(scored) or (np.nan, np.nan) for group in groups]).T

    def axis(scored: Aggregator | str) -> Axis:
        objective = read(scored)
        direction = decomposition.direction(objective, lambda x: measured(x)[0]) if objective else 1
        return Axis(str(scored), direction, *measured(scored))

    scores = list(dict.fromkeys(x for group in groups for x in group.plan.scores))
    chosen: Sequence[Aggregator | str] = scores if len(scores) > 1 else decomposition.terms
    return [axis(x) for x in chosen[:_MOST_AXES]]


def known_on(x: Axis, y: Axis) -> list[int]:
    """Returns the indices of the groups that have a finite mean on both axes."""
    return np.flatnonzero(np.isfinite(x.means) & np.isfinite(y.means)).tolist()


def pareto_front(x: Axis, y: Axis) -> list[int]:
    """Returns the indices of the groups whose means no other's dominate, in ascending order of x.

    It is empty if either axis has no better direction.
    """
    if not (x.direction and y.direction):
        return []
    known = known_on(x, y)
    points = np.column_stack([each.direction * each.means[known] for each in (x, y)])

    def is_dominated(point: Array) -> bool:
        gains, tie = points - point, _ROUNDING * np.abs(point)
        return bool(((gains >= -tie).all(axis=1) & (gains > tie).any(axis=1)).any())

    front = (i for i, point in zip(known, points, strict=True) if not is_dominated(point))
    return sorted(front, key=lambda i: x.means[i])
