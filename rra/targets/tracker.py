"""The `episode` method, step by step, for a batch of environments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rra.algebra import Aggregator, as_objective
from rra.algebra.fold import unmarked
from rra.algebra.quantities import columns, label, quantity, vector_advice
from rra.targets.channels import ELAPSED, TERMINATED, TRUNCATED, channels_of
from rra_kernels.capture import captured, tensor_view
from rra_kernels.function import Function
from rra_kernels.scan import column, states

Array = NDArray[np.float64]

_SHORTEST_MEMORY = 2000  # steps in the pooled average; later, a tenth of all
_TYPICAL_EPISODES = 32


class Tracker:
    """Turns rewards into signals that the ordinary Bellman equation can learn.

    Let the agent see `features` beside its observation. Give the critic an output for each channel,
    discounted by `discounts`; where that is 1, a time limit ends the sum. Then maximise their
    total under `weights()`. Most objectives have one channel, of weight 1.

    Args:
        objective: An aggregator that can run forwards, or its text.
        n_envs: How many episodes run side by side.
        time_limit: The most steps in an episode, if there is a limit.
        on_policy: Shape the signals of a mean, a variance and the like by recent episodes. An
            episode's total stays the same, and a policy gradient is much the better for it. But old
            signals then no longer fit new ones, so leave it off for a replay.
        compiled: False runs each step in eager torch.
    """

    def __init__(
        self,
        objective: Aggregator | str,
        n_envs: int = 1,
        time_limit: int | None = None,
        on_policy: bool = False,
        compiled: bool = True,
    ) -> None:
        self.compiled = compiled
        self.channels = channels = channels_of(as_objective(objective), time_limit)
        self.inputs = channels.inputs
        """The names of the quantities that a step must give."""
        self.discounts: Array = channels.discounts.copy()
        """[C]: each channel's discount."""
        self.feature_names = channels.feature_names
        self.elapsed = np.zeros(n_envs)
        self._memory: dict[str, Array] = {
            "largest": np.zeros(len(channels.extremes)),
            "totals": np.zeros(len(channels.pooled.statistics)),
            "typical": np.full(len(channels.averaged), np.nan),
            "episodes": np.zeros(()),
            "steps": np.zeros(()),
        }
        self._time_limit, self._on_policy = time_limit, on_policy
        self._initial = np.array(channels.scan.initial, float)
        self._firsts = self._initial, channels.first_features, self.memory["typical"]
        self._state, self._features, self._typical = (np.tile(x, (n_envs, 1)) for x in self._firsts)
        typical = [column("typical", index) for index in range(len(channels.averaged))]
        given = [*map(quantity, self.inputs), ELAPSED, TERMINATED, TRUNCATED]
        given += [*states(len(self._initial)), *typical]
        self._equations = Function(given, channels.scan.outputs[0])
        self._pooled_post = Function(channels.pooled.variables, unmarked(channels.pooled.post))

    @property
    def features(self) -> Array:
        """What the agent sees for its next action, [n_envs, F]: after an end, a new episode's."""
        return self._features.copy()

    # A recording reads these arrays where they are, so they are only ever changed in place.
    @property
    def memory(self) -> dict[str, Array]:
        """The running statistics that it keeps across episodes, by name."""
        return self._memory

    @memory.setter
    def memory(self, memory: Mapping[str, ArrayLike]) -> None:
        for name, held in self._memory.items():
            held[...] = memory[name]

    @property
    def episode_state(self) -> dict[str, Array]:
        """The arrays [n_envs, ...] that hold the episodes under way. They are not copies."""
        arrays = self._state, self._features, self._typical, self.elapsed
        return dict(zip(("state", "features", "typical", "elapsed"), arrays, strict=True))

    def step(
        self,
        rewards: ArrayLike | Mapping[str, ArrayLike],
        terminated: ArrayLike,
        truncated: ArrayLike,
        real: ArrayLike = True,
    ) -> tuple[Array, Array]:
        """Returns the signals [n_envs, C], and the features [n_envs, F] reached before any reset.

        `rewards` may be a mapping of the objective's quantities. `real` is False where a vector
        environment spent the step on a reset, which is then ignored.
        """
        inputs = [np.ascontiguousarray(x, np.float64) for x in columns(self.inputs, rewards)]
        flags = np.ascontiguousarray(terminated, bool), np.ascontiguousarray(truncated, bool)
        for name, each in zip(
            [*self.inputs, "terminated", "truncated"], [*inputs, *flags], strict=True
        ):
            if each.shape != self.elapsed.shape:
                advice = f". {vector_advice(name)}" * (each.ndim == 2 and name in self.inputs)
                shapes = f"{list(self.elapsed.shape)}, not {list(each.shape)}"
                raise ValueError(f"{label(name)} must have shape {shapes}{advice}")
        signals, reached, _ = self._step(*flags, np.full(len(self.elapsed), real, bool), *inputs)
        return signals.copy(), reached.copy()

    @captured
    def _step(self, terminated: Tensor, truncated: Tensor, valid: Tensor, *inputs: Tensor) -> Any:
        return self.advance(inputs, terminated, truncated, valid)

    def advance(
        self, inputs: Sequence[Tensor], terminated: Tensor, truncated: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As `step` on tensors, for a captured method. It returns the next `features` too."""
        state, features, typical, elapsed = map(
            tensor_view, (self._state, self._features, self._typical, self.elapsed)
        )
        elapsed += 1
        signals, after, reached = self.equations(
            inputs, elapsed, terminated, truncated, *state.T, *typical.T
        )
        signals = torch.where(valid[:, None], signals, 0)
        reached = torch.where(valid[:, None], reached, tensor_view(self.channels.first_features))
        finished = (terminated | truncated) & valid
        largest = tensor_view(self.memory["largest"])
        for held, size in zip(largest, self.step_sizes(inputs), strict=True):
            held.clamp_(min=torch.where(valid, size, 0).amax())
        self.clip(reached, largest)
        if self.channels.pooled.statistics:
            self._update_pooled_average(signals, valid, finished, elapsed)
        if self._on_policy and self.channels.averaged:
            self._note_typical(after, finished, elapsed)
        going_on = valid & ~finished
        elapsed.mul_(going_on)
        for held, new, first in zip(
            (state, features, typical), (after, reached, typical), self._firsts, strict=True
        ):
            held.copy_(torch.where(going_on[:, None], new, tensor_view(first)))
        return signals, reached, features

    def equations(self, inputs: Sequence[Tensor], *others: Tensor) -> Sequence[Tensor]:
        """Returns a step's signals, next state and unclipped features, [N, ...] each."""
        found = [x.expand_as(inputs[0]) for x in self._equations(*inputs, *others)]
        widths = [len(self.discounts), *map(len, self._firsts[:2])]
        return torch.stack(found, dim=1).split_with_sizes(widths, 1)

    def restart(self, which: Any = slice(None)) -> None:
        """Begins new episodes. `step` does this by itself where one ends."""
        self._state[which], self._features[which], self._typical[which] = self._firsts
        self.elapsed[which] = 0

    def _note_typical(self, state: Tensor, finished: Tensor, elapsed: Tensor) -> None:
        """Averages finished episodes' mean step. An episode keeps the average it began with."""
        sums = torch.stack([state[:, index] for index in self.channels.averaged], dim=1)
        found = torch.where(finished[:, None], sums, 0).sum(dim=0) / (elapsed * finished).sum()
        old, count = tensor_view(self.memory["typical"]), finished.double().sum()
        mixed = torch.where(
            old.isnan(), found, old.lerp(found, (count / _TYPICAL_EPISODES).clamp(max=1))
        )
        old.copy_(torch.where(count > 0, mixed, old))

    def step_sizes(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Returns the absolute value [N] that each discounted extreme gives the steps."""
        sizes = self.channels.step_sizes(inputs)
        return [torch.where(x.isnan(), 0, x.abs()).expand_as(inputs[0]) for x in sizes]

    def clip(self, numbers: Tensor, largest: Tensor) -> None:
        """Clips the discounted extremes, which come first, to where no step can move them."""
        bound = tensor_view(self.channels.reach) * largest
        numbers[:, : len(self.channels.reach)].clamp_(-bound, bound)

    def _update_pooled_average(
        self, signals: Tensor, valid: Tensor, finished: Tensor, elapsed: Tensor
    ) -> None:
        steps, totals, episodes = (
            tensor_view(self.memory[x]) for x in ("steps", "totals", "episodes")
        )
        gained, discounts = signals[:, -len(totals) :], self.discounts[-len(totals) :]
        if discounts.min() < 1:
            gained = gained * tensor_view(discounts) ** (elapsed[:, None] - 1)
        # Episodes that start together end together: each step counts for its share of one.
        share, count = 1 / self._time_limit if self._time_limit else 0.0, valid.double().sum()
        steps += count
        kept = (-count / (steps / 10).clamp(min=_SHORTEST_MEMORY)).exp()
        totals.mul_(kept).add_(gained.sum(dim=0))
        episodes.mul_(kept).add_(share * count + ((1 - share * elapsed) * finished).sum())

    @captured
    def _pooled_gradient(self) -> Tensor:
        """Returns the gradient of the pooled terms, at the running average of their statistics."""
        totals, episodes = tensor_view(self.memory["totals"]), tensor_view(self.memory["episodes"])
        average = totals / torch.where(episodes == 0, len(self.elapsed), episodes)
        statistics = zip(average, self.channels.pooled.statistics, strict=True)
        point = [(x + each.empty).requires_grad_() for x, each in statistics]
        with torch.enable_grad():
            slopes = torch.autograd.grad(
                self._pooled_post(*point)[0], point, materialize_grads=True
            )
        return torch.stack(slopes).nan_to_num(0, 0, 0)

    def channel_weights(self) -> Array:
        """Returns the channels' weights [C] at an episode's first step."""
        weights = np.ones(len(self.discounts))
        if pooled := self.channels.pooled.statistics:
            weights[-len(pooled) :] = self._pooled_gradient()
        return weights

    def weights(self) -> Array:
        """Returns the weights [n_envs, C] for the next action. A smaller discount's fade."""
        weights = np.tile(self.channel_weights(), (len(self.elapsed), 1))
        fading = self.channels.fading
        weights[:, fading] *= self._features[:, self._features.shape[1] - len(fading) :]
        return weights


class InputsAsSignals(Tracker):
    """The `suffix` method's tracker. Its signals are the quantities, and it has no features."""

    def __init__(self, inputs: tuple[str, ...], n_envs: int) -> None:
        super().__init__("total()", n_envs)
        self.inputs = inputs

    def advance(
        self, inputs: Sequence[Tensor], terminated: Tensor, truncated: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        _, reached, features = super().advance(inputs[:1], terminated, truncated, valid)
        return torch.where(valid[:, None], torch.stack(list(inputs), dim=1), 0), reached, features


class SignalsAndInputs(Tracker):
    """For a warm-up: each step's quantities follow its signals, [n_envs, C + 2 Q].

    Signals are stored as float32, which would lose the difference of two timestamps. So the
    quantities come rounded to that, and then come their remainders.
    """

    def advance(
        self, inputs: Sequence[Tensor], terminated: Tensor, truncated: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        signals, reached, features = super().advance(inputs, terminated, truncated, valid)
        quantities = torch.where(valid[:, None], torch.stack(list(inputs), dim=1), 0)
        rounded = quantities.float().double()
        return torch.cat([signals, rounded, quantities - rounded], dim=1), reached, features
