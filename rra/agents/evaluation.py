"""Estimates an objective from whole episodes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rra.agents.collector import Collector, Episode
from rra.agents.spaces import Array
from rra.algebra import Aggregator, as_objective
from rra.algebra.fold import Fold
from rra.algebra.terms import split
from rra.targets.ragged import Ragged

LONGEST_EPISODE = 100_000
"""Where the environment states no time limit."""


class Endless(ValueError):
    """The policy does not finish an episode."""


@dataclass(frozen=True)
class Evaluation:
    value: float
    """The mean of `values`; for a pooled term, its value on all the episodes together."""
    interval: tuple[float, float]
    """95% for `value`."""
    values: Array = field(repr=False)
    """The objective on each episode alone."""
    returns: Array = field(repr=False)
    """Each episode's plain sum of rewards."""
    lengths: Array = field(repr=False)
    episodes: Sequence[Episode] = field(repr=False)

    def score(self, objective: Aggregator | str) -> "Evaluation":
        """The same episodes, under another objective."""
        return estimate(as_objective(objective), self.episodes)


def margin(samples: Array) -> float:
    """Half the width of Student's 95% interval for the mean."""
    if len(samples) < 2 or not np.isfinite(samples).all():
        return math.inf
    from scipy.special import stdtrit  # a fifth of a second, which training need not wait for

    return float(stdtrit(len(samples) - 1, 0.975) * samples.std(ddof=1) / math.sqrt(len(samples)))


def require_estimable(objective: Aggregator) -> None:
    """Refuses a stack, and a pooled term that is entangled with a per-episode one."""
    objective.single_value()
    split(objective.fold)


def estimate(objective: Aggregator, episodes: Sequence[Episode]) -> Evaluation:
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


def play(
    collector: Collector, act: Callable[[Array], Array], count: int, time_limit: int | None
) -> list[Episode]:
    """Each environment plays a set number: taking the first to end would favour short episodes."""
    owed = (count - np.arange(collector.size) - 1) // collector.size + 1
    episodes: list[Episode] = []
    while len(episodes) < count:
        if not time_limit and collector.tracker.elapsed.max() >= LONGEST_EPISODE:
            raise Endless(
                f"an episode has not ended after {LONGEST_EPISODE:,} steps: give the environment "
                "a max_episode_steps, or wrap it in gymnasium.wrappers.TimeLimit"
            )
        collector.step(act(collector.states))
        while collector.finished:
            lane, episode = collector.finished.popleft()
            if owed[lane] > 0:
                owed[lane] -= 1
                episodes.append(episode)
    return episodes
