"""A sweep's results, with the seeds taken together."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rra.agents.acting.evaluation import margin
from rra.experiments.runs.plan import Plan

Labels = dict[str, str]
_LONGEST_ARGUMENT = 200


class Estimate(NamedTuple):
    """A mean over seeds, with its uncertainty."""

    mean: float
    margin: float
    """Half the width of the mean's 95% interval."""

    @classmethod
    def of(cls, samples: Iterable[float]) -> "Estimate":
        values = np.array(list(samples), float)
        with np.errstate(invalid="ignore"):
            return cls(float(values.mean()), margin(values))

    def __str__(self) -> str:
        def shown(x: float, digits: int) -> str:
            return f"{x:.{max(digits, len(f'{abs(x):.0f}')) if abs(x) < 1e7 else digits}g}"

        half = self.margin * (self.margin > 1e-12 * abs(self.mean))  # and not just rounding
        return shown(self.mean, 4) + f" ± {shown(half, 2)}" * math.isfinite(self.margin)


class Row(NamedTuple):
    labels: Labels
    seeds: int
    figures: dict[str, Estimate]


def labels_of(plan: Plan) -> Labels:
    """Returns the texts that describe a plan in a table: its main fields, then each setting."""
    arguments = {name: x for name, x in plan.environment.items() if name != "id"}
    spelt = f" {json.dumps(arguments)}"[:_LONGEST_ARGUMENT] if arguments else ""
    return {
        "environment": str(plan.environment.get("name", plan.environment["id"] + spelt)),
        "objective": plan.objective,
        "learner": plan.learner,
        "method": plan.method,
        "steps": f"{plan.steps:,}",
        **{name: str(x) for name, x in plan.settings.items()},
    }


def shared_and_varied(labels: Sequence[Labels]) -> tuple[Labels, list[str]]:
    shared = {k: x for k, x in labels[0].items() if all(each.get(k) == x for each in labels)}
    return shared, list({name: None for each in labels for name in each if name not in shared})


def over_seeds[T](items: Iterable[tuple[Plan, T]]) -> list[tuple[Plan, list[T]]]:
    groups, firsts = defaultdict(list), dict[str, Plan]()
    for plan, item in items:
        key = json.dumps([labels_of(plan), plan.environment], sort_keys=True)
        groups[key].append(item)
        firsts.setdefault(key, plan)
    return [(firsts[key], group) for key, group in groups.items()]


def summarise(results: Iterable[tuple[Plan, dict[str, Any]]]) -> list[Row]:
    rows = []
    for plan, group in over_seeds(results):
        seeds = [{"value": x["value"], "return": x["return"], **x["scores"]} for x in group]
        names = [name for name in seeds[0] if all(name in each for each in seeds)]
        figures = {name: Estimate.of(each[name] for each in seeds) for name in names}
        rows.append(Row(labels_of(plan), len(seeds), figures))
    return rows


def markdown(rows: Sequence[Row]) -> str:
    """Returns a table of what differs between the rows, under a line of what does not."""
    if not rows:
        return ""
    shared, varied = shared_and_varied([row.labels for row in rows])
    figures = list({name: None for row in rows for name in row.figures})
    table = [[*varied, "seeds", *figures], ["---"] * (len(varied) + 1 + len(figures))]
    for row in rows:
        cells = row.labels | {"seeds": row.seeds} | row.figures
        table.append([str(cells.get(name, "")) for name in table[0]])
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in table]
    return "\n".join([", ".join(f"{name}: {x}" for name, x in shared.items()), "", *lines])
