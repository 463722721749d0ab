"""Estimates an objective from whole episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rra.agents.acting.policy import Policy
from rra.agents.sampling.collector import Episode
from rra.agents.sampling.spaces import Array
from rra.agents.sampling.vec_envs import VecEnv
from rra.algebra import Aggregator, as_objective
from rra.algebra.fold import Fold
from rra.algebra.terms import split
from rra.targets.ragged import Ragged
from rra_envs.base import stepping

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
    """Each episode's plain sum of rewards."""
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
    given = Ragged.of(each.rewards for each in episodes)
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


def _finished(rewards: Any, terminated: bool) -> Episode:
    episode = Episode(np.array(rewards, float), terminated)
    if episode.rewards.ndim != 1 or not np.isfinite(episode.rewards).all():
        raise ValueError(f"a reward must be one finite number, not {rewards[-1]}")
    return episode


def play(env: Any, policy: Policy, seeds: Sequence[int], longest: int) -> list[Episode]:
    """Returns an episode for each seed, played one after another as a user would."""
    episodes = []
    for seed in seeds:
        action, rewards = policy(stepping.reset(env, seed)), []
        while True:
            observation, reward, terminated, truncated = stepping.step(env, action)
            rewards.append(reward)
            if terminated or truncated:
                break
            if len(rewards) >= longest:
                raise Endless("an episode has not ended", longest)
            action = policy(observation, reward)
        episodes.append(_finished(rewards, terminated))
    return episodes


def play_together(
    batch: VecEnv, policy: Policy, count: int, seeds: np.random.Generator, longest: int
) -> list[Episode]:
    """Returns `count` episodes. Each environment plays its share: the first to end are short."""
    owed = (count - np.arange(batch.size) - 1) // batch.size + 1
    rewards, row = np.empty((256, batch.size)), 0
    first_rows, episodes = np.zeros(batch.size, int), list[Episode]()
    actions = policy.act(batch.reset(seeds), None)
    while len(episodes) < count:
        step = batch.step(actions)
        if row == len(rewards):
            rewards = np.concatenate([rewards, np.empty_like(rewards)])
        rewards[row], row = step.rewards, row + 1
        ended = step.terminated | step.truncated
        for index in ended.nonzero()[0].tolist():
            if owed[index] > 0 and step.valid[index]:
                played = rewards[first_rows[index] : row, index]
                episodes.append(_finished(played, bool(step.terminated[index])))
                owed[index] -= 1
            first_rows[index] = row
        if row >= longest and ((row - first_rows >= longest) & (owed > 0)).any():
            raise Endless("an episode has not ended", longest)
        actions = policy.act(step.observations, step.rewards, ended)
    return episodes
