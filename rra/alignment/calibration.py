"""Shifts each episode's rewards, so that its discounted return rises with its total."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rra.algebra import Aggregator, as_objective
from rra.algebra.builtins import dsum, total
from rra.algebra.combinators import stack
from rra.alignment.arguments import checked, share
from rra.alignment.ties import tied
from rra.targets.ragged import Array, Ragged


class Summaries(NamedTuple):
    """All that calibration needs to know of some episodes."""

    values: Array
    """Of the objective that ranks them."""
    discounted: Array
    lengths: Array


class Calibrator:
    """Gives each episode a target for its discounted return, and spreads the gap over its rewards.

    Args:
        gamma: The learner's discount.
        min_slope: The least that a target rises for each unit of the objective, from the threshold.
        percentile: Sets that threshold: this quantile of the objective's values, or this share of
            the way from the least to the greatest, whichever is lower.
        objective: What ranks the episodes. The default is `total()`.
    """

    def __init__(
        self,
        gamma: float,
        min_slope: float = 0.1,
        percentile: float = 1 / 3,
        objective: Aggregator | str | None = None,
    ) -> None:
        self.gamma, self.percentile = share("gamma", gamma), share("percentile", percentile)
        self.min_slope = checked("min_slope", min_slope, "0 or more", lambda x: 0 <= x < math.inf)
        self.objective = total() if objective is None else as_objective(objective)
        self.objective.single_value()
        self._both = stack(self.objective, dsum(self.gamma))
        self.values, self.targets = np.zeros((2, 0))
        """The corners of the map from an episode's value to its target, in ascending order."""

    def fit(self, episodes: Any, lengths: ArrayLike | None = None) -> Any:
        """The episodes' calibrated rewards, in the order given. Earlier episodes are forgotten.

        Give a sequence of rewards for each episode, and get a list of arrays. Or give one flat
        array or tensor with the episodes' `lengths`, and get one like it.
        """
        given = Ragged.of(episodes) if lengths is None else Ragged(episodes, lengths)
        flat = given.shifted(self.fitted_shifts(self.summarise(given)))
        return given.split(flat) if lengths is None else flat

    def add(self, rewards: Any) -> Any:
        """One more episode's calibrated rewards. The first of all keeps its own."""
        given = Ragged(rewards, np.shape(rewards)[:1])
        return given.shifted(self.shifts(self.summarise(given)))

    def target(self, values: ArrayLike) -> Array:
        """The discounted return for episodes of these values.

        It is a line between the corners, and beyond them one of `min_slope`. A new episode's point
        lies on that map already, so `add` has nothing to store.
        """
        if not len(self.values):
            raise ValueError("the calibrator has seen no episode yet: call fit or add first")
        inside = np.clip(values, self.values[0], self.values[-1])
        return np.asarray(
            np.interp(inside, self.values, self.targets) + self.min_slope * (values - inside)
        )

    def summarise(self, episodes: Ragged, terminated: ArrayLike = True) -> Summaries:
        values, discounted = episodes.values(self._both, terminated)
        for index in np.flatnonzero(~np.isfinite(values + discounted))[:1]:
            if not np.isfinite(discounted[index]):
                raise ValueError(f"episode {index} has a reward that is NaN or infinite")
            raise ValueError(
                f"{self.objective} is {values[index]} on episode {index}, which cannot be ranked"
            )
        return Summaries(values, discounted, episodes.lengths)

    def fitted_shifts(self, episodes: Summaries) -> Array:
        """`fit`, giving only the number to add to each episode's rewards."""
        if not len(episodes.values):
            raise ValueError("there are no episodes to fit")
        order, firsts, counts = tied(episodes.values, episodes.discounted)
        values, discounted = episodes.values[order], np.sort(episodes.discounted)
        corners, means = values[firsts], np.add.reduceat(discounted, firsts) / counts

        place = self.percentile * (len(values) - 1)
        below, above = values[math.floor(place)], values[math.ceil(place)]
        threshold = min(
            values[0] + self.percentile * (values[-1] - values[0]),
            below + place % 1 * (above - below),
        )
        lacking = np.maximum(self.min_slope * np.diff(corners) - np.diff(means), 0)
        means[1:] += np.cumsum(lacking * (corners[1:] >= threshold))
        self.values, self.targets = corners, means
        targets = np.empty(len(order))
        targets[order] = means.repeat(counts)
        return self._spread(targets, episodes)

    def shifts(self, episodes: Summaries) -> Array:
        """As `fitted_shifts`, for episodes that come later."""
        if not len(self.values):
            return self.fitted_shifts(episodes)
        return self._spread(self.target(episodes.values), episodes)

    def _spread(self, targets: Array, episodes: Summaries) -> Array:
        steps: Any = episodes.lengths if self.gamma else 1  # each counted by its discount
        if 0 < self.gamma < 1:
            steps = np.expm1(math.log(self.gamma) * steps.astype(float)) / (self.gamma - 1)
        return np.asarray((targets - episodes.discounted) / steps)
