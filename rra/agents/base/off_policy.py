"""Replay and n-step targets, for the learners that improve on old steps."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor, nn

from rra.agents.base.deep import DeepAgent, NetworkAttribute
from rra.agents.buffers.calibrated_replay import CalibratedReplay
from rra.agents.buffers.replay import Replay, Windows
from rra.agents.networks.modules import Critic
from rra.agents.sampling.collector import Collector, TrainingError, Transition
from rra.agents.sampling.spaces import Array
from rra.algebra.builtins import dsum, total
from rra.alignment import Calibrator
from rra.settings.learners import OffPolicySettings
from rra.storage.nesting import Nest, prefixed
from rra_kernels.capture import forget

_MOST_IMPATIENCE = 0.1
_REFRESH_PERIOD = 64  # updates


class Minibatch(NamedTuple):
    """`Windows`, each as its normalised first and last states, and the signals between them."""

    inputs: Tensor
    actions: Tensor
    signals: Tensor
    terminated: Tensor
    last: Tensor
    next_inputs: Tensor
    timed_out: Tensor

    def recursion(self, next_values: Tensor) -> dict[str, Any]:
        """The arguments under which row 0 of a batched function is each window's target."""
        guesses = next_values.expand(len(self.last), *next_values.shape)
        return {"terminated": self.terminated, "truncated": self.last, "next_values": guesses}


S = TypeVar("S", bound=OffPolicySettings)


class OffPolicyAgent(DeepAgent[S]):
    _activation = nn.ReLU
    _replay: Replay | None = None
    _updates, _idle_steps = 0, 0.0
    critic, _target = NetworkAttribute[Critic](), NetworkAttribute[Critic]()

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.calibrator = self._calibrator() if self.settings.calibrate else None

    def _without_training(self) -> Self:
        agent = super()._without_training()
        agent._replay = None
        return agent

    def _calibrator(self) -> Calibrator:
        gamma, settings = max(self.method.discounts), self.settings
        if self.objective not in (dsum(gamma), total()):
            raise ValueError(
                f"calibrate=True needs a plain dsum(gamma) with no terminal value, not "
                f"{self.objective}. To rank episodes by another objective, give it as rank_by"
            )
        return Calibrator(gamma, settings.min_slope, settings.percentile, settings.rank_by)

    @abstractmethod
    def _explore(self, states: Array) -> Array: ...

    @abstractmethod
    def _update(self, windows: Windows) -> None: ...

    def _tensors(self) -> dict[str, Tensor]:
        names = ("values", "targets") if self.calibrator else ()
        corners = {name: getattr(self.calibrator, name) for name in names}
        return super()._tensors() | prefixed("calibrator", corners)

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        super()._restore(tensors)
        if self.calibrator:
            self.calibrator.values = tensors["calibrator.values"].numpy()
            self.calibrator.targets = tensors["calibrator.targets"].numpy()

    def _training(self) -> Nest:
        return super()._training() | {
            "replay": None if self._replay is None else self._replay.state_dict(),
            "updates": self._updates,
            "idle_steps": self._idle_steps,
        }

    def _restore_training(self, training: Nest) -> None:
        super()._restore_training(training)
        self._updates, self._idle_steps = training["updates"], training["idle_steps"]
        if paused := training["replay"]:
            row = {name: x[: self.settings.n_envs] for name, x in paused["stored"].items()}
            self._replay = self._new_replay(Transition(**row))
            self._replay.load_state_dict(paused)

    def _new_replay(self, example: Transition) -> Replay:
        shape = self.settings.buffer_size, self.settings.n_steps, example
        replay = CalibratedReplay(*shape, self.calibrator) if self.calibrator else Replay(*shape)
        replay.compiled = self._tracker.compiled
        return replay

    def _strays(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """Which old actions the policy would not take. What followed those says nothing of it."""
        return torch.zeros_like(actions[:, 0], dtype=torch.bool)

    @property
    def _tau(self) -> float:
        # Without a discount, values have to travel back from the very end of an episode.
        usual = 0.005 if max(self.method.discounts) < 1 else 0.05
        return usual if self.settings.tau is None else self.settings.tau

    def _minibatch(self, *windows: Tensor) -> Minibatch:
        states, actions, signals, terminated, truncated, last, luck = windows
        states, truncated = self.method.retimed(states, truncated, luck)
        inputs, last, count = self.normalizer(states), last | truncated, last.shape[1]
        if len(last) > 1:
            strays = self._strays(inputs[1:-1].flatten(0, 1), actions[1:].flatten(0, 1))
            last[:-1] |= strays.view(-1, count)
        ends = last.float().argmax(dim=0) * count + torch.arange(count, device=self.device)
        after = inputs[1:].flatten(0, 1)[ends], truncated.flatten()[ends]
        return Minibatch(inputs[0], actions[0], signals, terminated, last, *after)

    def _wary(self, twins: Tensor, scores: Tensor) -> Tensor:
        """The whole statistic of the twin that scores lower, as far as the method would have it."""
        lower = pick(twins, scores.argmin(dim=0), 0)
        if min(self.method.wariness) == 1:
            return lower
        shares = [*self.method.wariness, 1.0]  # SAC has a statistic of its own, at the end
        columns = zip(twins.mean(dim=0).unbind(-1), lower.unbind(-1), shares, strict=False)
        return torch.stack([mean.lerp(low, share) for mean, low, share in columns], dim=-1)

    def _targets(self, batch: Minibatch, next_values: Tensor) -> Tensor:
        next_values = self.method.at_time_limit(next_values, batch.timed_out)
        return self.method.targets(batch.signals, **batch.recursion(next_values))[0]

    def _on_interruption(self) -> None:
        if self._replay is not None:
            self._replay.cut()

    def _round(self, collector: Collector, most: int) -> None:
        settings, before = self.settings, self.steps
        for _ in range(min(settings.train_freq, most)):
            if self.steps < settings.learning_starts:
                actions = self.env_source.actions.uniform(collector.size, self._random)
            else:
                actions = self._explore(collector.states)
            step = self._step(collector, actions)
            self._store(step, collector)
            self._note_states(step.states, step.valid)
        # An agent that was saved without its replay must not train on its first few steps alone.
        enough = min(settings.learning_starts, settings.buffer_size // 2)
        if self.steps >= settings.learning_starts and self._replay and len(self._replay) >= enough:
            count = settings.gradient_steps if settings.gradient_steps >= 0 else self.steps - before
            self._train(lambda: self._replay_steps(count))
            if self.calibrator:
                self._switch_when_due(count / (self.steps - before))

    def _store(self, step: Transition, collector: Collector) -> None:
        if self._replay is None:
            self._replay = self._new_replay(step)
        self._replay.add(step)
        if collector.just_finished and isinstance(self._replay, CalibratedReplay):
            try:
                self._replay.finish(collector.just_finished)
            except ValueError:
                raise TrainingError(
                    f"rank_by={self.settings.rank_by!r} has no finite value on the episode that "
                    f"ended at step {self.steps}, whose rewards may be too few"
                ) from None

    def _switch_when_due(self, updates_a_step: float) -> None:
        assert isinstance(self._replay, CalibratedReplay)
        due = self.steps >= self.settings.calibration_start * self._last_step
        if due and not self._replay.is_calibrated and self._replay.calibrate():
            pace = 1 / updates_a_step if updates_a_step else 1
            self._train(lambda: self._replay_steps(self.settings.calibration_updates, pace))

    def _replay_steps(self, updates: int, idle_steps: float = 0) -> None:
        """Each update counts for `idle_steps` on the clock, where no real steps come between."""
        assert self._replay is not None
        for _ in range(updates):
            if self._updates % _REFRESH_PERIOD == 0:
                self._refresh()
            if (windows := self._replay.sample(self.settings.batch_size, self._random)) is None:
                return
            self._updates += 1
            self._idle_steps += idle_steps
            self._update(windows)

    def _refresh(self) -> None:
        self.method.refresh(self._tracker)
        # Where a gain can always be had later, no action looks better than another.
        impatience = round(_MOST_IMPATIENCE * self._easing, 2)
        if impatience != self.method.impatience:
            self.method.impatience = impatience
            forget(self)


def pick(values: Tensor, index: Tensor, dim: int) -> Tensor:
    """Whole statistics: along `dim`, the entry at `index`, which lacks that axis and the last."""
    places = torch.arange(values.shape[dim], device=values.device)
    chosen = index.unsqueeze(dim)[..., None] == places.view(-1, *[1] * (values.ndim - 1 - dim))
    return torch.where(chosen, values, 0).sum(dim)
