"""Reads a sweep file into its trials, and finds its mistakes before any of them runs."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rra.experiments.plan import Plan
from rra.experiments.tables import Table, keyed, listed, reading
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
    """Each has options of `rra backtest`."""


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
        base = Plan.of(**given | {"settings": table.get("base_settings", {})})
        plan = Plan.of(**given)
        plan = replace(plan, settings=base.settings | plan.settings)
        plan.make_agent("cpu")  # the GPUs may be on other machines
        yield from (replace(plan, seed=seed) for seed in seeds)


def _at_budget(table: Table, reduced: bool, known: Iterable[str] | None) -> tuple[Table, Table]:
    """The table, and what is to be laid over it."""
    table = dict(table)
    smaller = table.pop("reduced", {})
    return table, (keyed(smaller, known or smaller) if reduced else {})


def read_sweep(path: Path, reduced: bool = False, **overrides: Any) -> Sweep:
    """Every combination of the file's lists, for each `[[grid]]` laid over the top level."""
    with reading(path) as whole:
        top = keyed(whole, [*_KEYS, "reduced", "grid", "backtest"])
        if reduced and not any(
            "reduced" in map(str.lower, x)
            for x in (top, *listed(top.get("grid", [])), *listed(top.get("backtest", [])))
        ):
            raise ValueError("it has no reduced budget")
        backtests = []
        for given in listed(top.pop("backtest", [])):
            table, smaller = _at_budget(keyed(given, map(str.lower, given)), reduced, None)
            backtests.append(table | smaller | overrides)
        grids = listed(top.pop("grid", None) or ([] if backtests else {}))
        top, top_smaller = _at_budget(top, reduced, _KEYS)
        trials: dict[str, Plan] = {}
        for given in grids:
            grid, smaller = _at_budget(keyed(given, [*_KEYS, "reduced"]), reduced, _KEYS)
            table = top | grid | top_smaller | smaller | overrides
            for trial in _grid(table, MOST_TRIALS - len(trials)):
                twin = trials.get(trial.key, trial)  # one training serves all who ask for it
                scores = list(dict.fromkeys(twin.scores + trial.scores))
                episodes = max(twin.episodes, trial.episodes)
                trials[trial.key] = replace(trial, scores=scores, episodes=episodes)
        return Sweep(list(trials.values()), backtests)
