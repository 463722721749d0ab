"""Estimates an objective from whole episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rra.agents.acting.policy import Policy
from rra.agents.sampling.episodes import Episode, EpisodeLog
from rra.agents.sampling.spaces import Array
from rra.agents.sampling.vec_envs import SerialVecEnv, VecEnv
from rra.algebra import Aggregator, as_objective
from rra.algebra.fold import Fold
from rra.algebra.quantities import with_reward_first
from rra.algebra.terms import split
from rra.targets.ragged import Ragged

LONGEST_EPISODE = 100_000
"""Where the environment states no time limit."""


class Endless(ValueError):
    """An episode does not end."""

    def __init__(self, what: str, steps: int) -> None:
        super().__init__(what, steps)

    def __str__(self) -> str:
        what, steps = self.args
        return (
            f"{what} after {steps:,} steps. To score a continuing task on windows of N steps, give "
            "it a limit: time_limit=N, --time-limit N, or gymnasium.wrappers.TimeLimit"
        )


@dataclass(frozen=True)
class Evaluation:
    """An objective's estimate from N episodes. Each array is [N]."""

    value: float
    """The mean of `values`; for a pooled term, its value on all the episodes together."""
    interval: tuple[float, float]
    """A 95% confidence interval for `value`."""
    values: Array = field(repr=False)
    """The objective on each episode alone."""
    returns: Array = field(repr=False)
    """Each episode's plain sum of rewards, and of a vector reward's parts."""
    lengths: Array = field(repr=False)
    episodes: Sequence[Episode] = field(repr=False)
    seeds: Sequence[int] | None = field(default=None, repr=False)
    """What each episode's `reset` was given. None where a vector environment played them."""

    def score(self, objective: Aggregator | str) -> "Evaluation":
        """Returns the evaluation of the same episodes under another objective."""
        return replace(estimate(as_objective(objective), self.episodes), seeds=self.seeds)

    def figures(self) -> dict[str, Any]:
        """Returns the value, its interval, and the episodes' mean return and length, for JSON."""
        return {
            "value": self.value,
            "interval": list(self.interval),
            "return": float(self.returns.mean()),
            "length": float(self.lengths.mean()),
        }


def margin(samples: Array) -> float:
    """Returns half the width of Student's 95% interval for the mean."""
    if len(samples) < 2 or not np.isfinite(samples).all():
        return math.inf
    from scipy.special import stdtrit  # a fifth of a second, which training need not wait for

    return float(stdtrit(len(samples) - 1, 0.975) * samples.std(ddof=1) / math.sqrt(len(samples)))


def require_estimable(objective: Aggregator) -> None:
    """Refuses a stack, and a pooled term that is entangled with a per-episode one."""
    objective.single_value()
    split(objective.fold)


def estimate(objective: Aggregator, episodes: Sequence[Episode]) -> Evaluation:
    """Returns the objective's value on the episodes, with its interval."""
    require_estimable(objective)
    given = Ragged.of((x.quantities for x in episodes), with_reward_first(objective.inputs))
    found = given.statistics(objective, [each.terminated for each in episodes])

    def value_of(part: Fold, rows: Array) -> Array:
        columns = dict(zip(objective.fold.variables, rows.T, strict=True))
        return part.post_function(*(columns[x] for x in part.variables))[0] + np.zeros(len(rows))  # type: ignore[no-any-return]

    with np.errstate(invalid="ignore"):
        samples = values = value_of(objective.fold, found)
        value, count = float(values.mean()), len(episodes)
        if objective.is_pooled and count > 1:
            pooled = split(objective.fold).pooled
            own = values - value_of(pooled, found)
            value = float(own.mean() + value_of(pooled, found.mean(axis=0, keepdims=True))[0])
            # The jackknife: each episode's pull on the pooled value is what leaving it out changes.
            samples = own - (count - 1) * value_of(
                pooled, (found.sum(axis=0) - found) / (count - 1)
            )
    interval = value - margin(samples), value + margin(samples)
    returns = np.add.reduceat(given.rewards, given.lengths.cumsum() - given.lengths)
    return Evaluation(value, interval, values, returns, given.lengths, episodes)


def _checked(episode: Episode, needed: Sequence[str]) -> Episode:
    """Returns the episode without the extra quantities that one of its steps lacked."""
    kept = {name: x for name, x in episode.quantities.items() if np.isfinite(x).all()}
    for name in (x for x in ("reward", *needed) if x not in kept):
        raise ValueError(f"the environment's {name} is NaN or infinite")
    return episode._replace(quantities=kept)


def play(envs: SerialVecEnv, policy: Policy, seeds: Sequence[int], longest: int) -> list[Episode]:
    """Returns an episode for each seed, played in one environment as a user would."""
    reader, episodes = envs.format.quantities, []
    inputs = reader.columns(policy.inputs)
    for seed in seeds:
        actions, rows = policy.act(envs.reset_with([seed]), None), []
        while True:
            step = envs.step(actions, resets=False)
            rows.append(step.quantities)
            if step.terminated[0] or step.truncated[0]:
                break
            if len(rows) >= longest:
                raise Endless("an episode has not ended", longest)
            actions = policy.act(step.observations, step.quantities.take(inputs, axis=1))
        episode = Episode.of(reader.names, np.concatenate(rows), bool(step.terminated[0]))
        episodes.append(_checked(episode, reader.needed))
    return episodes


def play_together(
    envs: VecEnv, policy: Policy, count: int, seeds: np.random.Generator, longest: int
) -> list[Episode]:
    """Returns `count` episodes. Each environment plays its share: the first to end are short."""
    owed = (count - np.arange(envs.size) - 1) // envs.size + 1
    reader, log, episodes = envs.format.quantities, EpisodeLog(envs.size), list[Episode]()
    actions, inputs = policy.act(envs.reset(seeds), None), reader.columns(policy.inputs)
    while len(episodes) < count:
        step = envs.step(actions)
        log.add(step.quantities)
        for index, episode in log.finish(reader.names, *step[-3:]):
            episodes += [_checked(episode, reader.needed)] * int(owed[index] > 0)
            owed[index] -= 1
        if ((log.lengths >= longest) & (owed > 0)).any():
            raise Endless("an episode has not ended", longest)
        ended = step.terminated | step.truncated
        actions = policy.act(step.observations, step.quantities.take(inputs, axis=1), ended)
    return episodes
