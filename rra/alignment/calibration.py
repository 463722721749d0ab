"""Shifts each episode's rewards, so that its discounted return rises with its total."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rra.algebra import Aggregator, as_objective
from rra.algebra.builtins import dsum, total
from rra.algebra.combinators import stack
from rra.alignment.arguments import checked, fraction
from rra.alignment.ties import tied
from rra.targets.ragged import Array, Ragged


class Summaries(NamedTuple):
    """The three numbers that calibration needs for each episode, as arrays [episodes]."""

    values: Array
    """Each episode's value under the objective that ranks them."""
    discounted: Array
    lengths: Array


class Calibrator:
    """Shifts all of an episode's rewards equally, so that its discounted return meets a target.

    Args:
        gamma: The learner's discount.
        min_slope: The least that a target rises for each unit of the objective, from the threshold.
        percentile: Sets that threshold: this quantile of the objective's values, or this fraction
            of the way from the least to the greatest, whichever is lower.
        objective: The objective that ranks the episodes. The default is `total()`.
    """

    def __init__(
        self,
        gamma: float,
        min_slope: float = 0.1,
        percentile: float = 1 / 3,
        objective: Aggregator | str | None = None,
    ) -> None:
        self.gamma, self.percentile = fraction("gamma", gamma), fraction("percentile", percentile)
        self.min_slope = checked("min_slope", min_slope, "0 or more", lambda x: 0 <= x < math.inf)
        self.objective = total() if objective is None else as_objective(objective)
        self.objective.single_value()
        self._both = stack(self.objective, dsum(self.gamma))
        self.inputs = self._both.inputs
        """The names of the quantities that an episode needs: the reward, and the objective's."""
        self.values, self.targets = np.zeros((2, 0))
        """The knots, in ascending order, of the map from an episode's value to its target."""

    def fit(self, episodes: Any, lengths: ArrayLike | None = None) -> Any:
        """Returns the episodes' calibrated rewards, in order, and forgets any earlier episodes.

        Give a sequence of rewards for each episode, and get a list of arrays. Or give one flat
        array or tensor with the episodes' `lengths`, and get one like it. If the objective reads
        other quantities, give mappings that hold the `inputs` in place of the rewards.
        """
        if lengths is not None:
            given = Ragged(episodes, lengths, self.inputs)
        elif isinstance(episodes, Mapping):
            raise ValueError("one mapping of flat arrays needs the episodes' lengths beside it")
        else:
            given = Ragged.of(episodes, self.inputs)
        flat = given.shifted(self.fitted_shifts(self.summarise(given)))
        return given.split(flat) if lengths is None else flat

    def add(self, rewards: Any) -> Any:
        """Returns one more episode's calibrated rewards. The very first episode is unchanged."""
        given = Ragged(rewards, None, self.inputs)
        return given.shifted(self.shifts(self.summarise(given)))

    def target(self, values: ArrayLike) -> Array:
        """Returns the target for the discounted return of episodes that have these values.

        The map is linear between the knots, and has slope `min_slope` beyond them. A new episode's
        point lies on it already, so `add` has nothing to store.
        """
        if not len(self.values):
            raise ValueError("the calibrator has seen no episode yet: call fit or add first")
        inside = np.clip(values, self.values[0], self.values[-1])
        return np.asarray(
            np.interp(inside, self.values, self.targets) + self.min_slope * (values - inside)
        )

    def summarise(self, episodes: Ragged, terminated: ArrayLike = True) -> Summaries:
        """Returns the episodes' summaries. Raises a ValueError if one is not finite."""
        values, discounted = episodes.values(self._both, terminated)
        for index in np.flatnonzero(~np.isfinite(values + discounted))[:1]:
            if not np.isfinite(discounted[index]):
                raise ValueError(f"episode {index} has a reward that is NaN or infinite")
            raise ValueError(
                f"{self.objective} is {values[index]} on episode {index}, which cannot be ranked"
            )
        return Summaries(values, discounted, episodes.lengths)

    def fitted_shifts(self, episodes: Summaries) -> Array:
        """Fits the map, and returns the number to add to each episode's rewards."""
        if not len(episodes.values):
            raise ValueError("there are no episodes to fit")
        order, firsts, counts = tied(episodes.values, episodes.discounted)
        values, discounted = episodes.values[order], np.sort(episodes.discounted)
        knots, means = values[firsts], np.add.reduceat(discounted, firsts) / counts

        position = self.percentile * (len(values) - 1)
        below, above = values[math.floor(position)], values[math.ceil(position)]
        threshold = min(
            values[0] + self.percentile * (values[-1] - values[0]),
            below + position % 1 * (above - below),
        )
        shortfall = np.maximum(self.min_slope * np.diff(knots) - np.diff(means), 0)
        means[1:] += np.cumsum(shortfall * (knots[1:] >= threshold))
        self.values, self.targets = knots, means
        targets = np.empty(len(order))
        targets[order] = means.repeat(counts)
        return self._shifts_to(targets, episodes)

    def shifts(self, episodes: Summaries) -> Array:
        """Returns the number to add to each episode's rewards, fitting only if there is no map."""
        if not len(self.values):
            return self.fitted_shifts(episodes)
        return self._shifts_to(self.target(episodes.values), episodes)

    def _shifts_to(self, targets: Array, episodes: Summaries) -> Array:
        """Returns the shift of each episode's rewards that brings its return to its target."""
        steps: Any = episodes.lengths if self.gamma else 1  # the sum of the discounts
        if 0 < self.gamma < 1:
            steps = np.expm1(math.log(self.gamma) * steps.astype(float)) / (self.gamma - 1)
        return np.asarray((targets - episodes.discounted) / steps)
