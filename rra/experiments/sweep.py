"""Reads a sweep file into its trials, and finds its mistakes before any of them runs."""

import difflib
import hashlib
import itertools
import json
import math
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium
from charset_normalizer import from_bytes

from rra.agents import LEARNERS, Agent
from rra.agents.evaluation import require_estimable
from rra.algebra import parse
from rra.settings.checks import is_whole

MOST_BYTES = 10_000_000
MOST_TRIALS = 100_000
_AXES: dict[str, Any] = {
    "environments": None,
    "objectives": None,
    "learners": ["PPO"],
    "methods": ["auto"],
    "settings": [{}],
    "steps": None,
}
_OTHERS = {"seeds": [0], "episodes": 100, "scores": []}


@dataclass(frozen=True)
class Trial:
    environment: dict[str, Any]
    """Its "id", any "name" to show, and the arguments for `gymnasium.make`."""
    objective: str
    learner: str
    method: str
    settings: dict[str, Any]
    steps: int
    seed: int
    episodes: int
    scores: list[str]
    """Further objectives to score the agent on."""

    @property
    def key(self) -> str:
        """Names its folder. How it is evaluated is no part of it: that can be done again."""
        identity = {
            name: x for name, x in asdict(self).items() if name not in ("episodes", "scores")
        }
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return f"{self.learner}-seed{self.seed}-{digest[:12]}"

    def make_environment(self) -> gymnasium.Env[Any, Any]:
        arguments = {name: x for name, x in self.environment.items() if name != "name"}
        return gymnasium.make(**arguments)

    def make_agent(self) -> Agent[Any]:
        learner = LEARNERS[self.learner]
        return learner(
            self.make_environment,
            self.objective,
            seed=self.seed,
            method=self.method,
            **self.settings,
        )


def _choose(given: Any, known: Iterable[str], what: str) -> str:
    """The known name that `given` spells, in any letter case."""
    by_lower = {name.lower(): name for name in known}
    spelt = str(given).lower()
    if spelt not in by_lower:
        close = difflib.get_close_matches(spelt, by_lower, n=1)
        advice = (
            f"did you mean {by_lower[close[0]]!r}?"
            if close
            else f"choose from {', '.join(by_lower.values())}"
        )
        raise ValueError(f"unknown {what} {given!r}; {advice}")
    return by_lower[spelt]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not is_whole(value, least):
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def _environment(given: Any) -> dict[str, Any]:
    environment = {"id": given} if isinstance(given, str) else given
    if not isinstance(environment, dict) or "id" not in environment:
        raise ValueError(
            f'an environment must be an id, or a table such as {{ id = "...", ... }}, not {given!r}'
        )
    return environment


def _score(text: Any) -> str:
    objective = parse(text)
    require_estimable(objective)
    return str(objective)


def _seeds(given: Any) -> Iterable[int]:
    if isinstance(given, list):
        return [_whole("a seed", seed, 0) for seed in given]
    return range(_whole("seeds", given, 1))


def _grid(table: dict[str, Any], room: int) -> Iterator[Trial]:
    table = _AXES | _OTHERS | table
    for name in _AXES:
        if table[name] in (None, []):
            raise ValueError(f"it gives no {name}")
    axes = [_listed(table[name]) for name in _AXES]
    seeds = list(itertools.islice(_seeds(table["seeds"]), MOST_TRIALS + 1))
    if not 0 < math.prod(map(len, axes)) * len(seeds) <= room:
        raise ValueError(f"a sweep may have from 1 to {MOST_TRIALS:,} trials")
    episodes = _whole("episodes", table["episodes"], 1)
    scores = [_score(text) for text in _listed(table["scores"])]
    for environment, objective, learner, method, settings, steps in itertools.product(*axes):
        if not isinstance(settings, dict):
            raise ValueError(f"settings must be a table, or a list of tables, not {settings!r}")
        shared = (
            _environment(environment),
            str(parse(objective)),
            _choose(learner, LEARNERS, "learner"),
            _choose(method, ["auto", "suffix", "episode"], "method"),
            settings,
            _whole("steps", steps, 0),
        )
        Trial(*shared, seeds[0], episodes, scores).make_agent()
        yield from (Trial(*shared, seed, episodes, scores) for seed in seeds)


def _keyed(table: Any, *extra: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"each grid must be a table, under [[grid]], not {table!r}")
    return {_choose(name, [*_AXES, *_OTHERS, *extra], "key"): x for name, x in table.items()}


def read_sweep(path: Path) -> list[Trial]:
    """Every combination of the file's lists, for each `[[grid]]` laid over the top level."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"a sweep file may have {MOST_BYTES:,} bytes")
        top = _keyed(tomllib.loads(str(from_bytes(path.read_bytes()).best() or "")), "grid")
        trials: dict[str, Trial] = {}
        for grid in _listed(top.pop("grid", None) or {}):
            for trial in _grid(top | _keyed(grid), MOST_TRIALS - len(trials)):
                twin = trials.get(trial.key, trial)  # one training serves all who ask for it
                scores = list(dict.fromkeys(twin.scores + trial.scores))
                episodes = max(twin.episodes, trial.episodes)
                trials[trial.key] = replace(trial, scores=scores, episodes=episodes)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error
    except Exception as error:  # an environment may raise anything at its arguments
        raise ValueError(f"{path}: {type(error).__name__}: {error}") from error
    return list(trials.values())
