"""The two Bellman methods behind one interface: all that a learner knows of its objective."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from rra.algebra import Aggregator
from rra.algebra.builtins import dsum
from rra.algebra.fold import unmarked
from rra.algebra.terms import linear_terms
from rra.targets import batched, long_episodes
from rra.targets.channels import Scaling, channels_of
from rra.targets.tracker import InputsAsSignals, SignalsAndInputs, Tracker
from rra.targets.warm_up import WarmUp
from rra_kernels.graph import ONE

_USUAL_LAMBDA = 0.95
_WORKING_SUM = Aggregator(0.0, lambda x, s: x[0] + x[1] * s, inputs=("signal", "discount"))
"""A sum whose discount is an input, so that it can change with no new compilation."""


class Training(NamedTuple):
    """How a learner uses its method."""

    n_envs: int = 1
    on_policy: bool = False
    """Whether it uses each signal at once, and never replays it."""
    warms_up: bool = False


_ONE_ENVIRONMENT = Training()


class Method(ABC):
    """Turns an objective into what a learner needs: signals, Bellman targets and a score.

    A critic predicts K values, and the policy maximises their `score`. For `dsum(gamma)`, K is 1, a
    signal is the reward, a target is r + gamma * next value, and the score is the value itself.

    Args:
        objective: What is to be maximised.
        time_limit: The most steps in an episode, if there is a limit.
        training: How the learner uses it.
    """

    name: ClassVar[str]
    tracker: Tracker
    """Gives each step's signals, and the features that the agent sees beside its observation."""
    names: Sequence[str]
    """Of the K values."""
    discounts: Sequence[float]
    """Of the K values."""
    warm_up: WarmUp | None = None
    _empty: Sequence[float]  # the K values where no reward is to come

    def __init__(self, objective: Aggregator, time_limit: int | None, training: Training) -> None:
        self._time_limit = time_limit

    @property
    def n_values(self) -> int:
        """K, the number of values that a critic predicts."""
        return len(self.discounts)

    @property
    def needs_time_limit(self) -> bool:
        """Whether no time limit is known, though the agent would be shown the steps left."""
        return self.name == "episode" and max(self.discounts) == 1 and not self._time_limit

    @property
    def scalings(self) -> Sequence[Scaling]:
        """How a network is to scale each feature."""
        return self.tracker.channels.scalings

    @abstractmethod
    def score(self, values: Tensor, states: Tensor) -> Tensor:
        """Returns the number [...] to maximise, from values [..., K] in states [..., size]."""

    @abstractmethod
    def targets(self, signals: Tensor, **recursion: Any) -> Tensor:
        """Returns the Bellman targets [T, B, K] of signals [T, B, C].

        `recursion` holds the episode ends, `next_values` and `lam`, as for `rra.statistics`.
        """

    def advantages(
        self, signals: Tensor, values: Tensor, states: Tensor, lam: float | None, **recursion: Any
    ) -> tuple[Tensor, Tensor]:
        """Returns the advantages [T, B], score(target) - score(value), and the `targets`.

        Without `lam`, the method chooses it.
        """
        targets = self.targets(signals, lam=lam, **recursion)
        return self.score(targets, states) - self.score(values, states), targets

    def bootstrap_values(self, next_values: Tensor, truncated: Tensor) -> Tensor:
        """Returns the values [..., K] to bootstrap from. A time limit ends undiscounted ones."""
        if max(self.discounts) < 1:
            return next_values
        columns = zip(next_values.unbind(-1), self.discounts, self._empty, strict=True)
        ended = [
            x if gamma < 1 else torch.where(truncated, empty, x) for x, gamma, empty in columns
        ]
        return torch.stack(ended, dim=-1)

    def clipped_double_q(self, twins: Tensor, scores: Tensor) -> Tensor:
        """Returns the values [..., K] of whichever twin has the lower score: min(Q1, Q2) if K is 1.

        `twins` is [2, ..., K], and `scores` [2, ...].
        """
        return torch.where((scores[1] < scores[0])[..., None], twins[1], twins[0])

    def relabel_time(
        self, states: Tensor, truncated: Tensor, uniform: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns replayed states and flags, after `long_episodes.relabel_time` if that applies."""
        return states, truncated

    def training_signals(self, stored: Tensor, terminated: Tensor, eased: bool) -> Tensor:
        """Returns the signals [..., C] from what the tracker gave; if `eased`, the warm-up's."""
        if not self.warm_up or not self.warm_up.has_terms:
            return stored
        signals = stored[..., : self.n_values]
        return self.warm_up.eased(signals, stored, terminated) if eased else signals

    def update_weights(self) -> None:  # noqa: B027
        """Brings `score` up to date with the episodes that training has seen."""

    def to(self, device: torch.device) -> None:  # noqa: B027
        """Moves the tensors that `score` uses."""

    def state_dict(self) -> dict[str, Any]:
        return {"memory": self.tracker.memory}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tracker.memory = state["memory"]


class SuffixMethod(Method):
    """The critic predicts the objective's statistics of the rewards still to come."""

    name = "suffix"

    def __init__(self, objective: Aggregator, time_limit: int | None, training: Training) -> None:
        super().__init__(objective, time_limit, training)
        objective.single_value()
        self._objective = Aggregator.of_fold(objective.fold.for_training(), objective.text)
        self.tracker = InputsAsSignals(objective.inputs, training.n_envs)
        self.names, self._bounds = objective.fold.names, objective.bounds
        self.discounts = [each.discount for each in objective.fold.statistics]
        self._empty = [each.empty for each in objective.fold.statistics]

    def _named(self, signals: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.tracker.inputs, signals.unbind(-1), strict=True))

    def _possible(self, values: Tensor) -> Tensor:
        """Returns predicted statistics clipped to what they can be: a count is not negative."""
        if not any(math.isfinite(x) for pair in self._bounds for x in pair):
            return values
        columns = zip(values.unbind(-1), self._bounds, strict=True)
        return torch.stack([x.clamp(*bounds) for x, bounds in columns], dim=-1)

    def score(self, values: Tensor, states: Tensor) -> Tensor:
        score: Tensor = self._objective.post(list(self._possible(values).unbind(-1)))
        return score

    def bootstrap_values(self, next_values: Tensor, truncated: Tensor) -> Tensor:
        return super().bootstrap_values(self._possible(next_values), truncated)

    def targets(self, signals: Tensor, **recursion: Any) -> Tensor:
        targets: Tensor = batched.statistics(self._objective, self._named(signals), **recursion)
        return targets

    def advantages(
        self, signals: Tensor, values: Tensor, states: Tensor, lam: float | None, **recursion: Any
    ) -> tuple[Tensor, Tensor]:
        recursion["lam"] = _USUAL_LAMBDA if lam is None else lam
        advantages, targets = batched.gae(
            self._objective, self._named(signals), values=self._possible(values), **recursion
        )
        # top_k has no value on the last few rewards, so those steps say nothing of their actions.
        return advantages.nan_to_num(0, 0, 0), targets


class EpisodeMethod(Method):
    """The critic predicts a discounted sum for each channel of signals.

    The signals add up to the whole episode's value, and the score is the sums' weighted total.
    """

    name = "episode"

    def __init__(self, objective: Aggregator, time_limit: int | None, training: Training) -> None:
        super().__init__(objective, time_limit, training)
        channels, n_envs = channels_of(objective, time_limit), training.n_envs
        if training.warms_up and channels.discounts.max() == 1:
            self.warm_up = WarmUp(objective, channels, time_limit, n_envs, training.on_policy)
        kind = SignalsAndInputs if self.warm_up and self.warm_up.has_terms else Tracker
        self.tracker = kind(objective, n_envs, time_limit, training.on_policy)
        self.names, self.discounts = channels.names, channels.discounts.tolist()
        self._empty, self._fading = [0.0] * self.n_values, channels.fading.tolist()
        self._weights = torch.ones(self.n_values, dtype=torch.float64, device="cpu")
        self._pessimism = long_episodes.pessimism_for_averages(
            time_limit if channels.averaged else None
        )
        self._can_relabel = max(self.discounts) == 1 and not (self._fading or channels.averaged)

    def score(self, values: Tensor, states: Tensor) -> Tensor:
        terms: list[Tensor] = [
            x * weight for x, weight in zip(values.unbind(-1), self._weights, strict=True)
        ]
        for place, channel in enumerate(self._fading, -len(self._fading)):
            terms[channel] = terms[channel] * states[..., place]  # the last features are weights
        return sum(terms[1:], terms[0])

    def targets(self, signals: Tensor, **recursion: Any) -> Tensor:
        next_values, lam = recursion.pop("next_values"), recursion.pop("lam", 1.0)
        channels = zip(signals.unbind(-1), next_values.unbind(-1), self.discounts, strict=True)
        return torch.cat([self._sums(*each, lam, **recursion) for each in channels], dim=-1)

    def _sums(
        self, signals: Tensor, next_values: Tensor, gamma: float, lam: float | None, **ends: Any
    ) -> Any:
        """Returns one channel's lambda-returns, [T, B, 1]."""
        if gamma < 1 or not self.warm_up:
            lam = _USUAL_LAMBDA if lam is None else lam
            return batched.statistics(
                dsum(gamma), signals, next_values=next_values, lam=lam, **ends
            )
        discount, kept = self.warm_up.discount, self.warm_up.lam if lam is None else lam
        bootstrap = torch.where(ends["terminated"], 0, discount * (1 - kept) * next_values.double())
        steps = {"signal": signals + bootstrap, "discount": (discount * kept).expand_as(signals)}
        sums = batched.statistics(_WORKING_SUM, steps, next_values=next_values, **ends)
        return sums.to(signals.dtype)

    def clipped_double_q(self, twins: Tensor, scores: Tensor) -> Tensor:
        lower = super().clipped_double_q(twins, scores)
        if self._pessimism == 1:
            return lower
        columns, mean = list(lower.unbind(-1)), twins.mean(dim=0)
        for channel in (x for x, gamma in enumerate(self.discounts) if gamma == 1):
            columns[channel] = mean[..., channel].lerp(columns[channel], self._pessimism)
        return torch.stack(columns, dim=-1)

    def relabel_time(
        self, states: Tensor, truncated: Tensor, uniform: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self._time_limit or not self._can_relabel:
            return states, truncated
        return long_episodes.relabel_time(states, truncated, uniform, self._time_limit)

    def update_weights(self) -> None:
        if self.tracker.channels.pooled.statistics:
            self._weights.copy_(torch.from_numpy(self.tracker.channel_weights()))

    def to(self, device: torch.device) -> None:
        self._weights = self._weights.to(device)
        if self.warm_up:
            self.warm_up.to(device)

    def state_dict(self) -> dict[str, Any]:
        own = {"weights": self._weights, "warm_up": self.warm_up and self.warm_up.state_dict()}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.warm_up and "warm_up" in state:
            self.warm_up.load_state_dict(state["warm_up"])
        if "weights" in state:
            self._weights.copy_(torch.as_tensor(state["weights"], device=self._weights.device))
        else:
            self.update_weights()


METHODS: dict[str, type[SuffixMethod | EpisodeMethod]] = {
    "suffix": SuffixMethod,
    "episode": EpisodeMethod,
}


def automatic(objective: Aggregator) -> tuple[str, str]:
    """Returns the name of the method that "auto" stands for, and the reason."""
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
    name: str, objective: Aggregator, time_limit: int | None, training: Training = _ONE_ENVIRONMENT
) -> Method:
    """Returns the method of that name, which may be "auto". See `Method` for the arguments."""
    if name not in ("auto", *METHODS):
        raise ValueError(f'method must be "auto", "suffix" or "episode", not {name!r}')
    method = METHODS[automatic(objective)[0] if name == "auto" else name]
    return method(objective, time_limit, training)
