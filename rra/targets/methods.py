"""The two Bellman methods behind one interface: all that a learner knows of its objective."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from rra.algebra import Aggregator
from rra.algebra.builtins import dsum, total
from rra.algebra.fold import unmarked
from rra.algebra.terms import linear_terms
from rra.targets import batched
from rra.targets.channels import Scaling, channels_of
from rra.targets.tracker import Tracker
from rra_kernels.graph import ONE

_REAL_SHARE = 0.25  # of a replay's samples, which keep their own time
# A step of a long episode hardly moves a mean or a variance. The lower twin's bias would outweigh
# that, and add up until ending the episode looked best.
_WARY_STEPS, _LEAST_WARINESS = 250, 0.25


class Method(ABC):
    """A critic predicts `width` numbers, and the policy maximises their `score`."""

    name: ClassVar[str]
    discounts: Sequence[float]
    bounds: Sequence[tuple[float, float]]
    scalings: Sequence[Scaling]
    """Of the features that its trackers add to an observation."""
    wariness: Sequence[float] = (1.0,)
    """For each number: how far a target goes from the mean of twin critics to the lower one."""
    _empty: Sequence[float]
    impatience = 0.0
    """A passing discount, 1 - gamma, on the `episode` method's undiscounted sums."""

    @property
    def width(self) -> int:
        return len(self.discounts)

    @abstractmethod
    def tracker(self, n_envs: int) -> Tracker:
        """Gives the signals that `targets` takes, and the features that an agent sees."""

    def refresh(self, tracker: Tracker) -> None:  # noqa: B027
        """Brings `score` up to date with what the training tracker has seen."""

    def state_dict(self) -> dict[str, Any]:
        """What training has changed in it."""
        return {"impatience": self.impatience}

    def load_state_dict(self, paused: dict[str, Any]) -> None:
        self.impatience = paused["impatience"]

    def move_to(self, device: torch.device) -> None:  # noqa: B027
        """Where `score` will get its tensors."""

    @abstractmethod
    def score(self, values: Tensor, inputs: Tensor) -> Tensor:
        """[..., width] to [...]. `inputs` ends in the features."""

    def retimed(self, states: Tensor, truncated: Tensor, luck: Tensor) -> tuple[Tensor, Tensor]:
        """Old steps, as if taken at other times: states [n + 1, N, size], and flags [n, N]."""
        return states, truncated

    def at_time_limit(self, next_values: Tensor, truncated: Tensor) -> Tensor:
        """A time limit ends an undiscounted statistic; a discounted one bootstraps through it."""
        if max(self.discounts) < 1:
            return next_values
        columns = zip(next_values.unbind(-1), self.discounts, self._empty, strict=True)
        ended = [
            x if gamma < 1 else torch.where(truncated, empty, x) for x, gamma, empty in columns
        ]
        return torch.stack(ended, dim=-1)

    @abstractmethod
    def targets(self, signals: Tensor, **recursion: Any) -> Tensor:
        """[T, B, width] from signals [T, B, C]. `recursion` is as for `rra.statistics`."""

    def advantages(
        self, signals: Tensor, values: Tensor, inputs: Tensor, **recursion: Any
    ) -> tuple[Tensor, Tensor]:
        """The advantages [T, B], and the `targets`."""
        targets = self.targets(signals, **recursion)
        return self.score(targets, inputs) - self.score(values, inputs), targets


class SuffixMethod(Method):
    """The critic predicts the statistics of the rewards still to come."""

    name = "suffix"

    def __init__(self, objective: Aggregator, time_limit: int | None, on_policy: bool) -> None:
        objective.single_value()
        self._objective = Aggregator.of_fold(objective.fold.for_training(), objective.text)
        statistics = objective.fold.statistics
        self.discounts = [each.discount for each in statistics]
        self.bounds, self.scalings = objective.bounds, []
        self._empty = [each.empty for each in statistics]

    def tracker(self, n_envs: int) -> Tracker:
        return Tracker(total(), n_envs)  # whose one signal is the reward itself

    def score(self, values: Tensor, inputs: Tensor) -> Tensor:
        score: Tensor = self._objective.post(list(values.unbind(-1)))
        return score

    def targets(self, signals: Tensor, **recursion: Any) -> Tensor:
        targets: Tensor = batched.statistics(self._objective, signals[..., 0], **recursion)
        return targets

    def advantages(
        self, signals: Tensor, values: Tensor, inputs: Tensor, **recursion: Any
    ) -> tuple[Tensor, Tensor]:
        advantages, targets = batched.gae(
            self._objective, signals[..., 0], values=values, **recursion
        )
        # top_k has no value on the last few rewards, so those steps say nothing of their actions.
        return advantages.nan_to_num(0, 0, 0), targets


class EpisodeMethod(Method):
    """The critic predicts sums of signals that add up to the whole episode's value."""

    name = "episode"

    def __init__(self, objective: Aggregator, time_limit: int | None, on_policy: bool) -> None:
        self._objective, self._time_limit, self._on_policy = objective, time_limit, on_policy
        channels = channels_of(objective, time_limit)
        self.discounts = channels.discounts.tolist()
        self.bounds = [(-math.inf, math.inf)] * self.width
        self.scalings = channels.scalings
        self._empty = [0.0] * self.width
        self._fading = channels.fading.tolist()
        if channels.averaged and time_limit and time_limit > _WARY_STEPS:
            share = max(_WARY_STEPS / time_limit, _LEAST_WARINESS)
            self.wariness = [share if gamma == 1 else 1.0 for gamma in self.discounts]
        self._has_one_clock = max(self.discounts) == 1 and not (self._fading or channels.averaged)
        self._pooled = bool(channels.pooled.statistics)
        self._weights = torch.ones(self.width, dtype=torch.float64, device="cpu")

    def tracker(self, n_envs: int) -> Tracker:
        return Tracker(self._objective, n_envs, self._time_limit, self._on_policy)

    def refresh(self, tracker: Tracker) -> None:
        if self._pooled:
            self._weights.copy_(torch.from_numpy(tracker.channel_weights()))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"weights": self._weights.numpy(force=True)}

    def load_state_dict(self, paused: dict[str, Any]) -> None:
        super().load_state_dict(paused)
        self._weights.copy_(torch.from_numpy(paused["weights"]))

    def move_to(self, device: torch.device) -> None:
        self._weights = self._weights.to(device)

    def retimed(self, states: Tensor, truncated: Tensor, luck: Tensor) -> tuple[Tensor, Tensor]:
        """No signal depends on the steps left, the last feature, so any number of them is as true.

        A critic that sees only the real number blames an early end on that, and not on the actions.
        """
        if not self._time_limit or not self._has_one_clock:
            return states, truncated
        real, steps = states[..., -1], torch.arange(len(states), device=states.device)[:, None]
        drawn = ((luck - _REAL_SHARE) / (1 - _REAL_SHARE) * self._time_limit).floor() + 1
        # Near the real limit, what follows would belong to no episode.
        moved = (luck >= _REAL_SHARE) & (real[0] >= len(states))
        left = torch.where(moved, (drawn - steps).clamp(min=0).float(), real)
        cut = moved & (left[1:] == 0)
        return torch.cat([states[..., :-1], left[..., None]], dim=-1), truncated | cut

    def score(self, values: Tensor, inputs: Tensor) -> Tensor:
        terms: list[Tensor] = [
            x * weight for x, weight in zip(values.unbind(-1), self._weights, strict=True)
        ]
        for place, channel in enumerate(self._fading, -len(self._fading)):
            terms[channel] = terms[channel] * inputs[..., place]
        return sum(terms[1:], terms[0])

    def targets(self, signals: Tensor, **recursion: Any) -> Tensor:
        guesses = recursion.pop("next_values")
        sums = [
            batched.statistics(
                dsum(gamma if gamma < 1 else 1 - self.impatience),
                signals[..., c],
                next_values=guesses[..., c],
                **recursion,
            )
            for c, gamma in enumerate(self.discounts)
        ]
        return torch.cat(sums, dim=-1)


METHODS: dict[str, type[SuffixMethod | EpisodeMethod]] = {
    "suffix": SuffixMethod,
    "episode": EpisodeMethod,
}


def automatic(objective: Aggregator) -> tuple[str, str]:
    """The method that "auto" stands for, and why."""
    by_variable = dict(zip(objective.fold.variables, objective.fold.statistics, strict=True))
    terms = [
        by_variable.get(x)
        for x in linear_terms(unmarked([objective.single_value()])[0])
        if x != ONE
    ]
    if not all(each and each.is_sum for each in terms):
        return "episode", (
            "its value is not a weighted total of sums, so the best remainder of an episode need "
            "not give the best whole"
        )
    discounts = {each.discount for each in terms if each}
    if len(discounts) > 1:
        return "episode", "its sums have different discounts, so their weights change with time"
    if discounts <= {1}:
        return "episode", "its sum has no discount, so the agent must see how much time is left"
    return (
        "suffix",
        "it is a total of sums with one discount: both methods are the standard algorithm",
    )


def choose_method(
    name: str, objective: Aggregator, time_limit: int | None, on_policy: bool = False
) -> Method:
    if name not in ("auto", *METHODS):
        raise ValueError(f'method must be "auto", "suffix" or "episode", not {name!r}')
    return METHODS[automatic(objective)[0] if name == "auto" else name](
        objective, time_limit, on_policy
    )
