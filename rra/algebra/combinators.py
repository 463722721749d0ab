"""Ways to combine objectives, beyond arithmetic."""

from typing import Any

from rra.algebra.aggregator import Aggregator, combine
from rra_kernels.symbols import Symbol, apply


def maximum(left: Aggregator | float, right: Aggregator | float) -> Aggregator:
    """The greater of two values."""
    return combine("maximum", lambda *values: apply("maximum", *values), (left, right))


def minimum(left: Aggregator | float, right: Aggregator | float) -> Aggregator:
    """The lesser of two values."""
    return combine("minimum", lambda *values: apply("minimum", *values), (left, right))


def stack(*objectives: Aggregator) -> Aggregator:
    """Several objectives in one pass. The value has a last axis, with an entry for each."""
    if not all(isinstance(each, Aggregator) for each in objectives):
        raise TypeError(f"stack takes objectives, as in stack(mean(), max()), not {objectives!r}")
    return combine("stack", lambda *values: values, objectives)


def pooled(objective: Aggregator) -> Aggregator:
    """The value on all episodes' statistics together: post(E[stat]), rather than E[post(stat)]."""
    if not isinstance(objective, Aggregator):
        raise TypeError(f"pooled takes an objective, not {objective!r}")
    for name, statistic in zip(objective.names, objective.fold.statistics, strict=True):
        if not statistic.is_sum:
            raise ValueError(
                f"pooled takes only statistics that add up: {name!r} of {objective} does not"
            )
    return combine("pooled", lambda value: apply("pooled", value), [objective])


def floor_in_training(value: Any, floor: Any) -> Any:
    """For use in `post`: `value`, which a learner alone holds to at least `floor`."""
    return apply("floored", value, floor) if isinstance(value, Symbol) else value
