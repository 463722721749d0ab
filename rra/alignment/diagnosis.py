"""Shows whether discounted and total returns rank episodes differently."""

import math
import os
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rra.algebra import Aggregator, as_objective
from rra.algebra.builtins import dsum, total
from rra.algebra.combinators import stack
from rra.alignment.arguments import checked, fraction
from rra.alignment.ties import tied
from rra.targets.ragged import Array, Ragged


class Bound(NamedTuple):
    """A bound on the total return that a greedy policy loses. Training cannot lower `discount`."""

    mixed: float
    """2 L sqrt(xi (1 - gamma) M) loss^(1/4)"""
    loss: float
    """2 L sqrt(xi loss)"""
    discount: float
    """2 L sqrt(xi) (1 - gamma) M"""

    @property
    def total(self) -> float:
        return sum(self)


def suboptimality_bound(
    gamma: float,
    *,
    longest_episode: float,
    largest_value: float,
    bellman_loss: float = 0.0,
    concentrability: float = 1.0,
) -> Bound:
    """Returns the bound of the paper's Theorem 1, term by term.

    Args:
        longest_episode: L, which is `math.inf` where a policy can cycle for ever.
        largest_value: M, a bound on the size of the critic's values.
        bellman_loss: The critic's mean squared Bellman error, with the discount.
        concentrability: xi, the largest ratio of a policy's visits to a state and action to
            their frequency in the data. It is 1 at best.
    """
    length = checked("longest_episode", longest_episode, "1 or more", lambda x: x >= 1)
    xi = checked("concentrability", concentrability, "1 or more", lambda x: 1 <= x < math.inf)
    size, loss = (
        checked(name, value, "0 or more", lambda x: 0 <= x < math.inf)
        for name, value in (("largest_value", largest_value), ("bellman_loss", bellman_loss))
    )
    gap = (1 - fraction("gamma", gamma)) * size
    factors = math.sqrt(gap) * loss**0.25, math.sqrt(loss), gap
    return Bound(*(each and 2 * length * math.sqrt(xi) * each for each in factors))


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`. Its arrays have an entry for each episode."""

    objective: Aggregator
    rank_correlation: float
    """Spearman's correlation of `totals` and `discounted`, or NaN if all totals are equal."""
    totals: Array = field(repr=False)
    discounted: Array = field(repr=False)
    """The objective's value on each episode."""
    lengths: Array = field(repr=False)
    against: Aggregator = field(default_factory=total, repr=False)
    """The objective that gives the `totals`."""

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Returns a matplotlib scatter plot of the episodes, and saves it to `path` if given."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6.4, 4.4), layout="constrained")
        axes = figure.subplots()
        points = axes.scatter(self.totals, self.discounted, 14, self.lengths, alpha=0.7, lw=0)
        totals = "total return" if self.against == total() else str(self.against)
        axes.set_xlabel(totals, parse_math=False)
        axes.set_ylabel(str(self.objective), parse_math=False)
        correlation = f"rank correlation {self.rank_correlation:.2f}"
        verdict = "all of one total" if math.isnan(self.rank_correlation) else correlation
        axes.set_title(f"{len(self.totals):,} episodes, {verdict}", loc="left")
        axes.grid(alpha=0.3)
        figure.colorbar(points, label="steps")
        if path is not None:
            figure.savefig(path, dpi=120)
        return figure


def _ranks(values: Array, sizes: Array) -> Array:
    """Returns each value's rank, with ties averaged."""
    order, firsts, counts = tied(values, sizes)
    ranks = np.empty(len(values))
    ranks[order] = (firsts + counts / 2).repeat(counts)
    return ranks


def rank_correlation(totals: Array, discounted: Array) -> float:
    """Returns Spearman's correlation, counting values that differ only by rounding as ties."""
    ranks = np.array([_ranks(totals, discounted), _ranks(discounted, totals)])
    varied = np.ptp(ranks, axis=1) > 0
    # A constant discounted return ranks different totals no better than chance.
    return float(np.corrcoef(ranks)[0, 1]) if varied.all() else 0.0 if varied[0] else math.nan


def _quantities(episode: Any) -> Any:
    """Returns an episode's mapping of quantities, or else its rewards."""
    return getattr(episode, "quantities", getattr(episode, "rewards", episode))


def diagnose(
    episodes: Any, gamma: float | Aggregator | str, against: Aggregator | str = "total()"
) -> Diagnosis:
    """Compares each episode's discounted return with its total.

    Args:
        episodes: An evaluation, a list of its `episodes`, or for each episode a sequence of
            rewards or a mapping of quantities.
        gamma: The discount, or a whole objective such as `dsum(0.97, terminal=-5)`.
        against: The objective that gives the totals, such as `total().of("reward[0]")`.
    """
    objective = dsum(float(gamma)) if isinstance(gamma, Real) else as_objective(gamma)  # type: ignore[arg-type]
    against = as_objective(against)
    both = stack(against, objective)
    listed = list(getattr(episodes, "episodes", episodes))
    if len(listed) < 2:
        raise ValueError(f"it takes two or more episodes to compare ranks, not {len(listed)}")
    given = Ragged.of(map(_quantities, listed), both.inputs)
    terminated = [getattr(each, "terminated", True) for each in listed]
    totals, discounted = given.values(both, terminated)
    for index in np.flatnonzero(~np.isfinite(totals + discounted))[:1]:
        raise ValueError(f"episode {index} has a reward or a value that is NaN or infinite")
    return Diagnosis(
        objective, rank_correlation(totals, discounted), totals, discounted, given.lengths, against
    )
