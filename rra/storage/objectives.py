"""Saves an objective as its text and its results on test episodes, which identify it."""

import math
from typing import Any

import numpy as np

from rra.algebra import Aggregator, as_objective
from rra.algebra.parser import is_readable
from rra.algebra.quantities import REWARD_ONLY, as_mapping
from rra_kernels.graph import ordered

_PROBES = [[0.3, -0.1, 0.4, 0.1, -0.5, 0.9], [2.0, 7.0, 1.0, 8.0], [-250.0, 31.0, 4000.0]]
_MAX_THRESHOLDS = 32


def _probes(objective: Aggregator) -> list[Any]:
    """Returns test episodes: lists of rewards, or mappings if it reads other quantities."""
    if objective.inputs == REWARD_ONLY:
        return _PROBES  # these must not change, since a record's hash names folders
    # Each quantity gets its own values, so that swapping two of them shows.
    episodes = [
        {x: (np.roll(each, i) * (1 + i / 8)).tolist() for i, x in enumerate(objective.inputs)}
        for each in _PROBES
    ]
    updates = ordered(each.update for each in objective.fold.statistics)
    compared = (x for node in updates if node.is_condition for x in node.args)
    thresholds = {x.label for x in compared if x.op == "constant" and math.isfinite(x.label)}
    # Values on either side of a threshold tell it from a slightly different one.
    for threshold in sorted(thresholds)[:_MAX_THRESHOLDS]:
        values = [threshold + side * 1e-9 * (abs(threshold) or 1) for side in (-1, 0, 1)]
        episodes.append(dict.fromkeys(objective.inputs, values))
    return episodes


def _behaviour(objective: Aggregator, probes: list[Any]) -> list[list[float]]:
    """Returns the statistics and then the value, on each test episode."""
    found = [objective.fold.run(as_mapping(x), objective.init, reverse=True) for x in probes]
    return [[*map(float, statistics), float(objective.post(statistics))] for statistics in found]


def _behaves_as(objective: Aggregator, saved: dict[str, Any]) -> bool:
    if set(objective.inputs) != set(as_mapping(saved["probes"][0])):
        return False
    found, expected = np.array(_behaviour(objective, saved["probes"])), np.array(saved["behaviour"])
    return found.shape == expected.shape and np.allclose(found, expected, 1e-9, 0, equal_nan=True)


def describe_objective(objective: Aggregator) -> dict[str, Any]:
    """Returns the objective's record, as JSON can hold it."""
    probes = _probes(objective)
    readable, behaviour = is_readable(objective), _behaviour(objective, probes)
    return {"text": str(objective), "readable": readable, "probes": probes, "behaviour": behaviour}


def restore_objective(saved: dict[str, Any], given: Aggregator | str | None) -> Aggregator:
    """Returns the saved objective, or `given` once it is seen to behave as the saved one did."""
    if given is None and not saved["readable"]:
        raise ValueError(
            f"the agent has an objective of your own, {saved['text']}: give it again, as "
            "objective=... or --objective"
        )
    objective = as_objective(saved["text"] if given is None else given)
    if not _behaves_as(objective, saved):
        raise ValueError(
            f"the agent was trained for {saved['text']}, and {objective} is another objective"
        )
    return objective
