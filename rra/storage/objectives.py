"""Saves an objective as its text and its results on test episodes, which identify it."""

from typing import Any

import numpy as np

from rra.algebra import Aggregator, as_objective
from rra.algebra.parser import is_readable

_PROBES = [[0.3, -0.1, 0.4, 0.1, -0.5, 0.9], [2.0, 7.0, 1.0, 8.0], [-250.0, 31.0, 4000.0]]


def _behaviour(objective: Aggregator, probes: list[list[float]]) -> list[list[float]]:
    """Returns the statistics and then the value, on each test episode."""
    found = [objective.fold.run(rewards[::-1], objective.init) for rewards in probes]
    return [[*map(float, statistics), float(objective.post(statistics))] for statistics in found]


def describe_objective(objective: Aggregator) -> dict[str, Any]:
    """Returns the objective's record, as JSON can hold it."""
    readable, behaviour = is_readable(objective), _behaviour(objective, _PROBES)
    return {"text": str(objective), "readable": readable, "probes": _PROBES, "behaviour": behaviour}


def restore_objective(saved: dict[str, Any], given: Aggregator | str | None) -> Aggregator:
    """Returns the saved objective, or `given` once it is seen to behave as the saved one did."""
    if given is None and not saved["readable"]:
        raise ValueError(
            f"the agent has an objective of your own, {saved['text']}: give it again, as "
            "objective=... or --objective"
        )
    objective = as_objective(saved["text"] if given is None else given)
    found, expected = np.array(_behaviour(objective, saved["probes"])), np.array(saved["behaviour"])
    if found.shape != expected.shape or not np.allclose(found, expected, 1e-9, 0, equal_nan=True):
        raise ValueError(
            f"the agent was trained for {saved['text']}, and {objective} is another objective"
        )
    return objective
