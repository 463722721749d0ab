"""Ways to combine objectives, beyond arithmetic."""

from typing import Any

from rra.algebra.aggregator import Aggregator, combine
from rra_kernels.symbols import Symbol, apply


def maximum(left: Aggregator | float, right: Aggregator | float) -> Aggregator:
    """Returns the objective whose value is the greater of two values."""
    return combine("maximum", lambda *values: apply("maximum", *values), (left, right))


def minimum(left: Aggregator | float, right: Aggregator | float) -> Aggregator:
    """Returns the objective whose value is the lesser of two values."""
    return combine("minimum", lambda *values: apply("minimum", *values), (left, right))


def floor(objective: Aggregator) -> Aggregator:
    """Returns the objective whose value is this one's, rounded down to a whole number."""
    return combine("floor", lambda value: apply("floor", value), [objective])


def stack(*objectives: Aggregator) -> Aggregator:
    """Returns several objectives as one, whose value has a last axis with an entry for each."""
    if not all(isinstance(each, Aggregator) for each in objectives):
        raise TypeError(f"stack takes objectives, as in stack(mean(), max()), not {objectives!r}")
    return combine("stack", lambda *values: values, objectives)


def pooled(objective: Aggregator) -> Aggregator:
    """Returns the objective on all episodes' statistics: post(E[stat]), and not E[post(stat)]."""
    if not isinstance(objective, Aggregator):
        raise TypeError(f"pooled takes an objective, not {objective!r}")
    for name, statistic in zip(objective.names, objective.fold.statistics, strict=True):
        if not statistic.is_sum:
            raise ValueError(
                f"pooled takes only statistics that add up: {name!r} of {objective} does not"
            )
    return combine("pooled", lambda value: apply("pooled", value), [objective])


def floor_in_training(value: Any, floor: Any) -> Any:
    """Returns `value`, marked so that learners alone raise it to `floor`. Use it in `post`."""
    return apply("floored", value, floor) if isinstance(value, Symbol) else value
