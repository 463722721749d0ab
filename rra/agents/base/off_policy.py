"""Replay and n-step targets, for the learners that improve on old steps."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.base.deep import DeepAgent
from rra.agents.buffers.calibrated_replay import CalibratedReplay, calibrator_for
from rra.agents.buffers.replay import Replay, ReplayBatch
from rra.agents.sampling.collector import Collector, TrainingError, Transition
from rra.agents.sampling.spaces import Array
from rra.alignment import Calibrator
from rra.settings.learners import OffPolicySettings
from rra.storage.nesting import Nest
from rra_kernels.capture import captured

_METHOD_UPDATE_INTERVAL = 64  # updates


class OffPolicyAgent[S: OffPolicySettings](DeepAgent[S]):
    """In each round it takes `train_freq` steps by `explore`, stores them in a replay buffer, and
    gives `gradient_steps` batches from that to `train`.
    """

    Settings: ClassVar[type[OffPolicySettings]] = OffPolicySettings
    activation = nn.ReLU
    calibrator: Calibrator | None
    offline_steps = 0.0
    """The environment steps that calibration's updates stand for, which take none."""
    _replay: Replay | None = None

    def _set_up(self) -> None:
        self.calibrator = calibrator_for(self.objective, max(self.method.discounts), self.settings)
        super()._set_up()

    @abstractmethod
    def explore(self, raw_states: Array) -> Array:
        """Returns the actions [N, size] to take in training, in states that are not normalised."""

    @abstractmethod
    def train(self, batch: ReplayBatch) -> None:
        """Makes one update. The next overwrites the batch."""

    def bellman_targets(self, batch: ReplayBatch, next_values: Tensor) -> Tensor:
        """Returns the n-step targets [N, K], given the values [N, K] of `batch.next_states`.

        For `dsum(gamma)` and one step, that is r + gamma * next value, or r at an episode's end.
        """
        next_values = self.method.bootstrap_values(next_values, batch.truncated)
        return self.method.targets(batch.signals, **batch.recursion(next_values))[0]

    def cuts_trace(self, states: Tensor, actions: Tensor) -> Tensor:
        """Returns whether an n-step target is to end before each of these stored actions, [N]."""
        return torch.zeros_like(actions[:, 0], dtype=torch.bool)

    @property
    def tau(self) -> float:
        """The Polyak coefficient of the target networks."""
        # Without a discount, values have to travel back from the very end of an episode.
        usual = 0.005 if max(self.method.discounts) < 1 else 0.05
        return usual if self.settings.tau is None else self.settings.tau

    def _round(self, collector: Collector, max_steps: int) -> None:
        settings, before = self.settings, self.steps
        raw_states = np.zeros((settings.train_freq, *collector.states.shape), np.float32)
        valid = np.zeros(raw_states.shape[:2], bool)
        for row in range(min(settings.train_freq, max_steps)):
            if self.steps < settings.learning_starts:
                actions = self.env_source.random_actions(collector.states, self.random)
            else:
                actions = self.explore(collector.states)
            step = self._step(collector, actions)
            self._store(step, collector)
            self._follow_warm_up(collector, step)
            raw_states[row], valid[row] = step.states, step.valid
        self._update_normalizer(raw_states, valid)
        # An agent that was saved without its replay must not train on its first few steps alone.
        enough = min(settings.learning_starts, settings.buffer_size // 2)
        if self.steps >= settings.learning_starts and self._replay and len(self._replay) >= enough:
            count = settings.gradient_steps if settings.gradient_steps >= 0 else self.steps - before
            self._run_updates(self._train_on_replay, count)
            if self.calibrator:
                self._calibrate_when_due(count / (self.steps - before))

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

    def _new_replay(self, example: Transition) -> Replay:
        shape = self.settings.buffer_size, self.settings.n_steps, example
        replay = CalibratedReplay(*shape, self.calibrator) if self.calibrator else Replay(*shape)
        replay.compiled = self.method.tracker.compiled
        return replay

    def _train_on_replay(self, updates: int, offline_steps_each: float = 0) -> None:
        assert self._replay is not None
        for _ in range(updates):
            if self._n_updates % _METHOD_UPDATE_INTERVAL == 0:
                self.method.update_weights()
            if (windows := self._replay.sample(self.settings.batch_size, self.random)) is None:
                break
            self._n_updates += 1
            self.offline_steps += offline_steps_each
            self.train(self._batch_of(*windows))

    @captured
    def _batch_of(self, *windows: Tensor) -> ReplayBatch:
        """Returns the replay's `Windows` as transitions from a first state to a last."""
        raw_states, actions, signals, terminated, truncated, last, uniform = windows
        signals = self._training_signals(signals, terminated)
        raw_states, truncated = self.method.relabel_time(raw_states, truncated, uniform)
        states, last, count = self.normalizer(raw_states), last | truncated, last.shape[1]
        if len(last) > 1:
            cut = self.cuts_trace(states[1:-1].flatten(0, 1), actions[1:].flatten(0, 1))
            last[:-1] |= cut.view(-1, count)
        ends = last.float().argmax(dim=0) * count + torch.arange(count, device=self.device)
        next_states, truncated = states[1:].flatten(0, 1)[ends], truncated.flatten()[ends]
        return ReplayBatch(states[0], actions[0], signals, terminated, last, next_states, truncated)

    def _calibrate_when_due(self, updates_per_step: float) -> None:
        assert isinstance(self._replay, CalibratedReplay)
        due = self.steps >= self.settings.calibration_start * self.total_steps
        if due and not self._replay.is_calibrated and self._replay.calibrate():
            count, steps_each = self.settings.calibration_updates, 1 / (updates_per_step or 1)
            self._run_updates(self._train_on_replay, count, steps_each)

    def _quantities(self) -> Sequence[str]:
        return self.calibrator.inputs if self.calibrator else self.objective.inputs

    def _abandon_episodes(self) -> None:
        if self._replay is not None:
            self._replay.end_episodes()

    def state_dict(self) -> Nest:
        state = super().state_dict()
        state["training"]["replay"] = None if self._replay is None else self._replay.state_dict()
        names = ("values", "targets") if self.calibrator else ()
        calibration = {name: getattr(self.calibrator, name) for name in names}
        return state | {"offline_steps": self.offline_steps, "calibrator": calibration}

    def load_state_dict(self, state: Nest) -> None:
        super().load_state_dict(state)
        self.offline_steps, self._replay = state["offline_steps"], None
        for name, knots in state["calibrator"].items() if self.calibrator else ():
            setattr(self.calibrator, name, knots.copy())
        if replay := state.get("training", {}).get("replay"):
            replay = self._with_quantities(replay)
            row = {name: x[: self.settings.n_envs] for name, x in replay["stored"].items()}
            self._replay = self._new_replay(Transition(**row))
            self._replay.load_state_dict(replay)

    def _with_quantities(self, replay: Nest) -> Nest:
        """A replay may have been saved without the quantities that a warm-up reads: NaN."""
        signals, warm_up = replay["stored"]["signals"], self.method.warm_up
        if not warm_up or not warm_up.has_terms or signals.shape[1] > self.method.n_values:
            return replay
        added = 2 * len(self.objective.inputs)
        signals = np.pad(signals, [(0, 0), (0, added)], constant_values=np.nan)
        return replay | {"stored": replay["stored"] | {"signals": signals}}

    def copy_for_acting(self) -> Self:
        agent = super().copy_for_acting()
        agent._replay = None
        return agent
