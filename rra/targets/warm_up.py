"""Dense signals for long episodes, in which an objective's exact ones are too rare to learn from.

A step is credited with its marginal contribution: what it adds to the objective of k - 1 steps that
are drawn from recent experience. Times k, that is the influence function of the expected objective
of k independent steps. A small k smooths the objective, and at k = T it is the objective itself,
but for the order of the steps.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rra.algebra import Aggregator
from rra.algebra.quantities import quantity
from rra.targets import batched
from rra.targets.channels import TERMINATED, Channels
from rra_kernels.function import Function

_SAMPLES = 32
_FIRST_SIZE, _LARGEST_SIZE = 8, 2048  # of a sample, in steps
_SIZE_SPREAD = 0.7  # the smallest sample's size is the largest's to this power
_USUAL_HORIZON = 100  # steps: 1 / (1 - working discount)
_FEWEST_RECENT, _MOST_RECENT = 4096, 131_072  # steps to draw from
_HANDOVER = 1 / 3  # the last part of the warm-up, in which the exact signals take over
_BRIEF_SHARE = 0.4  # of training, for terms whose best policy depends on the episode so far
_LAMBDA_FALL = 0.2  # over the training, since a critic of dense signals comes to predict them well


class Stage(NamedTuple):
    """How far training has come."""

    steps: int
    total_steps: int
    episode_length: float
    """The mean of recent episodes."""
    continuing: bool = False
    """Whether no episode has ended, nor has a limit. Then its statistics are the long run's."""


def _lambda_for(episode_length: float) -> float:
    """A trace of a twentieth of the episode, from 2 to 20 steps."""
    return 1 - 1 / min(max(episode_length / 20, 2), 20)


class WarmUp:
    """Mixes the marginal contributions into the undiscounted channel, and discounts that."""

    def __init__(
        self,
        objective: Aggregator,
        channels: Channels,
        time_limit: int | None,
        n_envs: int,
        on_policy: bool,
    ) -> None:
        self._inputs, self._channel = objective.inputs, channels.undiscounted
        self._time_limit, self._on_policy = time_limit, on_policy
        fold = self._fold = channels.terms.sparse
        self._may_last = bool(fold.statistics) and channels.terms.is_mean_or_worst_case
        self._terms = Aggregator.of_fold(fold, objective.text) if fold.statistics else None
        given = [*map(quantity, self._inputs)]
        self._sums = Function([*given, TERMINATED], [channels.undiscounted_sums])
        self._with_step = Function(
            [*given, *fold.variables], fold.value(fold.stepped(fold.variables))
        )
        self.outlasts_training = False
        """Whether this call of `learn` will end before the exact signals begin to take over."""
        self._capacity = min(max(n_envs * (time_limit or 0), _FEWEST_RECENT), _MOST_RECENT)
        self._recent = np.zeros((0, len(given)))
        self._unread: list[NDArray[np.float64]] = []
        # A recording reads these where they are, so they are only ever changed in place.
        self._samples = torch.from_numpy(np.zeros((len(fold.statistics) + 2, _SAMPLES)))
        """Each sample's statistics, then its value, then its weight."""
        self._schedule = torch.from_numpy(np.array([0.0, 1.0, _lambda_for(math.inf)]))

    @property
    def has_terms(self) -> bool:
        """Whether the objective has terms whose signals it replaces."""
        return self._terms is not None

    @property
    def share(self) -> Tensor:
        """The weight of the marginal contributions, from 1 to 0."""
        return self._schedule[0]

    @property
    def discount(self) -> Tensor:
        """The working discount, which stands in for 1."""
        return self._schedule[1]

    @property
    def lam(self) -> Tensor:
        """The undiscounted channel's lambda."""
        return self._schedule[2]

    def _quantities(self, stored: Any) -> Any:
        """Returns those [..., Q] that `SignalsAndInputs` put at the end of each row."""
        count = len(self._inputs)
        return stored[..., -2 * count : -count] + stored[..., -count:]

    def observe(self, stored: NDArray[Any]) -> None:
        """Notes the latest steps, as the tracker gave them: [N, C + 2 Q]."""
        self._unread.append(self._quantities(stored.astype(float)))

    def advance(self, stage: Stage, setting: float | None, random: np.random.Generator) -> float:
        """Follows the schedule, draws new samples, and returns `share`.

        `setting` is the learner's `warm_up`.
        """
        steps, total, episode, continuing = stage
        may_last = self._may_last or continuing
        length = self._default_steps(stage, may_last) if setting is None else setting * total
        self.outlasts_training = may_last and length * (1 - _HANDOVER) >= total
        share, discount = 0.0, 1.0
        self._read()
        if steps < length:
            share = min((1 - steps / length) / _HANDOVER, 1.0)
            progress = steps / min(length, total) / (1 - _HANDOVER)
            size = self._sample_size(progress * may_last, episode)
            # A replay's short targets would carry their errors over a longer horizon.
            discount -= share / max(min(_USUAL_HORIZON, episode / 4), size * self._on_policy, 1)
            if self._terms and len(self._recent):
                self._draw_samples(self._terms, size, episode, random)
        lam = _lambda_for(self._time_limit or episode) - _LAMBDA_FALL * share * steps / total
        self._schedule.copy_(torch.from_numpy(np.array([share, discount, lam])))
        return share

    def _default_steps(self, stage: Stage, may_last: bool) -> float:
        """The longer the episodes, the rarer and noisier the exact signals: 32,000 steps for 40."""
        steps = stage.episode_length**3 / 2 * self.has_terms
        return steps if may_last else min(steps, _BRIEF_SHARE * stage.total_steps)

    def _sample_size(self, progress: float, episode_length: float) -> float:
        """Grows geometrically to the episodes' length, which it reaches at a `progress` of 1."""
        # One step has no variance, which frees a policy from a place that is steady and poor.
        # But it would turn an extreme into a mean, whose best policy may be a trap for it.
        kept = sum(not each.is_sum for each in self._fold.statistics)  # k, for top_k(k)
        first = max(_FIRST_SIZE, kept) if kept else 1
        last, progress = min(episode_length, _LARGEST_SIZE), min(progress, 1)
        return float(min(first, last) ** (1 - progress) * last**progress)

    def _read(self) -> None:
        self._recent = np.concatenate([self._recent, *self._unread])[-self._capacity :]
        self._unread = []

    def _draw_samples(
        self, terms: Aggregator, size: float, episode_length: float, random: np.random.Generator
    ) -> None:
        exponents = np.linspace(_SIZE_SPREAD, 1, _SAMPLES)
        sizes = (size**exponents + random.random(_SAMPLES)).astype(int)
        drawn = self._recent[random.integers(len(self._recent), size=(sizes.max(), _SAMPLES))]
        columns = {x: drawn[..., self._inputs.index(x)] for x in terms.inputs}
        statistics = batched.statistics(terms, columns)[1 - sizes, np.arange(_SAMPLES)].T
        statistics[:, sizes == 1] = [[each.empty] for each in self._fold.statistics]
        values = np.where(sizes == 1, 0, self._fold.post_function(*statistics)[0])
        weights = sizes / (episode_length * _SAMPLES)
        self._samples.copy_(torch.from_numpy(np.vstack([statistics, values, weights])))

    def contributions(self, quantities: Tensor) -> Tensor:
        """Returns the marginal contributions [...] of steps whose quantities are [..., Q]."""
        *statistics, values, weights = self._samples
        (after,) = self._with_step(*quantities[..., None].unbind(-2), *statistics)
        gains = (after - values).nan_to_num(0, 0, 0)  # top_k has no value on a few steps
        return torch.sum(gains * weights, dim=-1)

    def eased(self, signals: Tensor, stored: Tensor, terminated: Tensor) -> Tensor:
        """Returns the signals [..., C] to learn from. Where quantities are NaN, they are exact."""
        columns, quantities = list(signals.unbind(-1)), self._quantities(stored.double())
        exact, (sums,) = columns[self._channel], self._sums(*quantities.unbind(-1), terminated)
        mixed = exact + self.share * (sums + self.contributions(quantities) - exact)
        columns[self._channel] = torch.where(quantities[..., 0].isnan(), exact, mixed.float())
        return torch.stack(columns, dim=-1)

    def to(self, device: torch.device) -> None:
        self._samples, self._schedule = self._samples.to(device), self._schedule.to(device)

    def state_dict(self) -> dict[str, Any]:
        self._read()
        return {"recent": self._recent, "samples": self._samples, "schedule": self._schedule}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._recent, self._unread = np.array(state["recent"]), []
        self._samples.copy_(torch.as_tensor(state["samples"], device="cpu"))
        self._schedule.copy_(torch.as_tensor(state["schedule"], device="cpu"))
