"""A sweep's results, with the seeds taken together."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rra.agents.evaluation import margin
from rra.experiments.runner import Result
from rra.experiments.sweep import Trial


class Row(NamedTuple):
    labels: dict[str, str]
    seeds: int
    figures: dict[str, tuple[float, float]]
    """Each one's mean over the seeds, and half the width of its 95% interval."""


def labels_of(trial: Trial) -> dict[str, str]:
    arguments = {name: x for name, x in trial.environment.items() if name != "id"}
    environment = trial.environment["id"] + (f" {json.dumps(arguments)}" if arguments else "")
    return {
        "environment": trial.environment.get("name", environment),
        "objective": trial.objective,
        "learner": trial.learner,
        "method": trial.method,
        "settings": ", ".join(f"{name}={x}" for name, x in trial.settings.items()),
        "steps": f"{trial.steps:,}",
    }


def summarise(results: Iterable[tuple[Trial, Result]]) -> list[Row]:
    groups = defaultdict(list)
    for trial, result in results:
        figures = {"value": result["value"], "return": result["return"], **result["scores"]}
        groups[json.dumps([labels_of(trial), trial.environment, trial.scores])].append(figures)
    rows = []
    for key, seeds in groups.items():
        samples = {name: np.array([each[name] for each in seeds]) for name in seeds[0]}
        rows.append(
            Row(
                json.loads(key)[0],
                len(seeds),
                {k: (float(x.mean()), margin(x)) for k, x in samples.items()},
            )
        )
    return rows
