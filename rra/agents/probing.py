"""Plays at random, to find an undeclared time limit, and to refuse what training would fail on."""

import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from rra.agents.acting.evaluation import LONGEST_EPISODE, Endless
from rra.agents.sampling.episodes import Episode
from rra.agents.sampling.quantities import QuantityReader
from rra.agents.sampling.spaces import Array
from rra.agents.sampling.vec_envs import VecEnv, VecStep
from rra.agents.sources.source import EnvSource

_LONGEST_LIMIT, _MOST_EPISODES, _ENOUGH_STEPS = 20_000, 50, 2000
_MOST_SECONDS = 10


def _random_step(
    source: EnvSource, envs: VecEnv, states: Array, random: np.random.Generator
) -> VecStep:
    return envs.step(source.actions.for_environment(source.random_actions(states, random)))


def _random_episodes(source: EnvSource, longest: int) -> Any:
    """Yields each one's length, and whether it was truncated, until the time is up.

    Raises `Endless` at one of more than `longest` steps.
    """
    random, deadline = np.random.default_rng(0), time.monotonic() + _MOST_SECONDS
    with source.evaluation_envs(1, 0, QuantityReader(())) as envs:
        states, length = envs.reset(random), 0
        while time.monotonic() < deadline:
            step = _random_step(source, envs, states, random)
            states, length = step.observations, length + int(step.valid[0])
            if step.valid[0] and (step.terminated[0] or step.truncated[0]):
                yield length, bool(step.truncated[0])
                length = 0
            if length >= longest:
                raise Endless("no episode of random actions has ended", longest)


def limit_among(episodes: Iterable[tuple[int, bool]]) -> int | None:
    """The length at which more of them are truncated than chance would explain, if none is longer.

    Each is a length, and whether it was truncated.
    """
    longest, steps, cuts = 0, 0, []
    for count, (length, truncated) in enumerate(episodes, 1):
        longest, steps = max(longest, length), steps + length
        cuts += [length] * truncated
        if cuts.count(longest) >= (2 if steps > _ENOUGH_STEPS and longest > 100 else 10):
            return longest
        if not cuts and count > 2 and steps > _ENOUGH_STEPS:
            break
    return longest if cuts.count(longest) >= max(200 / (longest or 1), 2) else None


def undeclared_limit(source: EnvSource) -> int | None:
    """The step at which the environment itself truncates every episode, if there is one."""
    episodes: Iterator[tuple[int, bool]]
    with closing(_random_episodes(source, _LONGEST_LIMIT)) as episodes:
        try:
            return limit_among(islice(episodes, _MOST_EPISODES))
        except Endless:
            return None


def warn_of_later_limit(episodes: Iterable[Episode], known: int | None) -> None:
    """Warns if training's episodes show a limit that random actions never lasted until."""
    ends = [(len(each.rewards), not each.terminated) for each in episodes]
    if (limit := limit_among(sorted(ends, reverse=True))) and limit > (known or 0):
        warnings.warn(
            f"the environment truncates its episodes at step {limit}, but declares no "
            f"limit. With time_limit={limit}, the agent would see the steps left",
            stacklevel=3,
        )


def require_episodes(source: EnvSource) -> None:
    """Refuses a continuing task with no time limit, which no evaluation could score."""
    if not source.time_limit:
        with closing(_random_episodes(source, LONGEST_EPISODE)) as episodes:
            next(episodes, None)


def require_quantities(source: EnvSource, names: Iterable[str]) -> None:
    """Takes one random step, and refuses a name that it does not give as a number."""
    random = np.random.default_rng(0)
    with source.evaluation_envs(1, 0, QuantityReader(names)) as envs:
        _random_step(source, envs, envs.reset(random), random)
