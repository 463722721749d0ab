"""Reads a sweep file into its trials, and finds its mistakes before any of them runs."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rra.experiments.runs.plan import Plan, settings_of
from rra.experiments.user_files.toml_files import Table, keyed, listed, reading
from rra.settings.checks import whole_number

MOST_TRIALS = 100_000
_AXES = {  # each is a list of values for this field of a plan
    "environments": "environment",
    "objectives": "objective",
    "learners": "learner",
    "methods": "method",
    "settings": "settings",
    "steps": "steps",
}
_REQUIRED, _SHARED = ("environments", "objectives", "steps"), ("episodes", "scores", "evaluations")
_KEYS = *_AXES, *_SHARED, "seeds", "base_settings"


class Sweep(NamedTuple):
    trials: list[Plan]
    backtests: list[Table]
    """The `[[backtest]]` tables, each with options of `rra backtest`."""


def _seeds(given: Any) -> Iterable[int]:
    if isinstance(given, list):
        return [whole_number("a seed", seed, 0) for seed in given]
    return range(whole_number("seeds", given, 1))


def _grid(table: Table, room: int) -> Iterator[Plan]:
    table = {"settings": {}} | table
    for name in _AXES:
        if table.get(name, [] if name in _REQUIRED else None) == []:
            raise ValueError(f"it gives no {name}")
    axes = {field: listed(table[name]) for name, field in _AXES.items() if name in table}
    seeds = list(itertools.islice(_seeds(table.get("seeds", 1)), MOST_TRIALS + 1))
    if not 0 < math.prod(map(len, axes.values())) * len(seeds) <= room:
        raise ValueError(f"a sweep may have from 1 to {MOST_TRIALS:,} trials")
    shared = {name: table[name] for name in _SHARED if name in table}
    for values in itertools.product(*axes.values()):
        given = dict(zip(axes, values, strict=True)) | shared
        plan = Plan.of(**given)
        base = settings_of(plan.learner, table.get("base_settings", {}))
        plan = replace(plan, settings=base | plan.settings)
        plan.make_agent("cpu").close()  # the GPUs may be on other machines
        yield from (replace(plan, seed=seed) for seed in seeds)


def _layers(given: Any, known: Collection[str] | None, reduced: bool) -> tuple[Table, Table]:
    """Returns the table, and what its budget lays over it. With no `known` keys, any will do."""

    def spelt(table: Any, *more: str) -> Table:
        return keyed(table, [*known, *more] if known else [*map(str.lower, table)])

    table = spelt(given, "reduced")
    smaller = spelt(table.pop("reduced", {}))
    return table, smaller if reduced else {}


def read_sweep(path: Path, reduced: bool = False, **overrides: Any) -> Sweep:
    """Returns every combination of the file's lists, for each `[[grid]]` over the top level."""
    with reading(path) as whole:
        top, smaller = _layers(whole, [*_KEYS, "grid", "backtest"], reduced)
        backtests = [_layers(x, None, reduced) for x in listed(top.pop("backtest", []))]
        given = top.pop("grid", None) or ({} if top or not backtests else [])
        grids = [_layers(x, _KEYS, reduced) for x in listed(given)]
        if reduced and not smaller and not any(own for _, own in grids + backtests):
            raise ValueError("it has no reduced budget")
        trials: dict[str, Plan] = {}
        for grid, own in grids:
            for trial in _grid(top | grid | smaller | own | overrides, MOST_TRIALS - len(trials)):
                twin = trials.get(trial.key, trial)  # one training serves all who ask for it
                scores = list(dict.fromkeys(twin.scores + trial.scores))
                episodes = max(twin.episodes, trial.episodes)
                trials[trial.key] = replace(trial, scores=scores, episodes=episodes)
        return Sweep(list(trials.values()), [table | own | overrides for table, own in backtests])
