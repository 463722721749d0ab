"""What every learner does alike: set up, learn, evaluate, act and save."""

import copy
import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rra import storage
from rra.agents import probing
from rra.agents.acting import evaluation
from rra.agents.acting.policy import Policy
from rra.agents.base.callbacks import Callback, Progress, run_callbacks
from rra.agents.base.diagnostics import Diagnostics
from rra.agents.base.reserved_names import own_attributes, refusing_reserved_names
from rra.agents.base.scheduled_settings import ScheduledSettings
from rra.agents.networks.optimizers import Diverged
from rra.agents.sampling.collector import Collector, TrainingError, Transition
from rra.agents.sampling.episodes import Episode
from rra.agents.sampling.masks import ActionMask
from rra.agents.sampling.quantities import QuantityReader
from rra.agents.sampling.spaces import Array
from rra.agents.sampling.vec_envs import SerialVecEnv
from rra.agents.saving.attribute_state import load_attributes, state_of_attributes
from rra.agents.sources import wrapper_state
from rra.agents.sources.attributes import named_layers
from rra.agents.sources.kinds import EnvLike, SingleSource, source_of
from rra.agents.sources.seeding import EVALUATION, TRAINING
from rra.agents.sources.source import EnvSource
from rra.algebra import Aggregator, as_objective
from rra.alignment import Diagnosis, diagnose
from rra.settings.base import Settings
from rra.settings.checks import whole_number
from rra.settings.presets import PRESETS, defaults_for
from rra.storage.nesting import Nest, take_apart
from rra.targets.features import Features
from rra.targets.methods import Method, Training, choose_method


class Snapshot(NamedTuple):
    """An agent as it is saved: a record that JSON can hold, and the tensors that it names."""

    record: dict[str, Any]
    tensors: dict[str, Tensor]


class Agent[S: Settings](ABC):
    """A learner.

    Args:
        env: A Gymnasium id, environment or vector environment, or a function that makes one.
        objective: An aggregator, or its text.
        seed: Decides all that is random. Evaluating in between changes nothing.
        method: "suffix", "episode", or "auto" for the one that is right for the objective.
        settings: The fields of the learner's `Settings`, over any preset for the environment.
    """

    Settings: ClassVar[type[Settings]]
    on_policy: ClassVar[bool] = False
    _warms_up: ClassVar[bool] = False

    seed: int
    objective: Aggregator
    env_source: EnvSource
    """The environment's spaces and time limit, and the means to make more of it."""
    method: Method
    """Gives the objective's Bellman targets, and the score of a critic's values."""
    policy_features: Features
    """Computes what a policy sees of an episode so far, beside the observation."""
    random: np.random.Generator
    """The source of all that is random in training."""
    device = torch.device("cpu")
    steps = 0
    """The environment steps taken so far."""
    total_steps = 0
    """What `steps` will be when the current call of `learn` ends."""
    progress_remaining = 1.0
    """The share of that call that was left as this round began, from 1 to 0."""
    _n_updates = 0
    _first_step = 0
    _settings: ScheduledSettings[S]
    _diagnostics: Diagnostics
    _recordings: Any  # of the `@captured` methods
    _collector: Collector | None = None
    _collector_state: Nest | None = None  # a saved one, until there is a collector to take it
    _saves: set[str]  # the ids of those that it has written or was loaded from, and may replace

    def __init__(
        self,
        env: EnvLike | EnvSource,
        objective: Aggregator | str,
        *,
        seed: int = 0,
        method: str = "auto",
        **settings: Any,
    ) -> None:
        self.seed = whole_number("seed", seed, 0)
        self.objective = as_objective(objective)
        evaluation.require_estimable(self.objective)
        given = self.Settings.of(settings, type(self).__name__)
        source = env if isinstance(env, EnvSource) else source_of(env, given.time_limit)
        if source is not env and given.use_action_masks and source.gives_masks():
            source.use_action_masks()
        self.env_source = source
        self.method = choose_method(method, self.objective, source.time_limit)
        if self.method.needs_time_limit and source is not env:
            source.time_limit = probing.undeclared_limit(source)
            source.limit_is_inferred = source.time_limit is not None
        self._settings = ScheduledSettings(
            self._over_preset(settings, given.use_preset), self.device
        )
        training = Training(self.settings.n_envs, self.on_policy, self._warms_up)
        self.method = choose_method(method, self.objective, source.time_limit, training)
        self.policy_features = Features(self.method.tracker)
        self.random = np.random.default_rng([self.seed, TRAINING])
        self._diagnostics, self._saves = Diagnostics(self.device), set()
        self._set_up()

    def _over_preset(self, given: dict[str, Any], use_preset: bool) -> Any:
        """Returns the settings: those given, over the environment's preset, over the defaults."""
        size = self.env_source.fixed_size
        if size and given.setdefault("n_envs", size) != size:
            raise ValueError(
                f"n_envs must be {size}, not {given['n_envs']}: that is how many environments were "
                "given, and they cannot be copied. Pass a function that makes one"
            )
        source, learner, own = self.env_source, self.algorithm(), self.Settings.set_by_subclass()
        preset = PRESETS.get((learner, str(source.id)), {}) if use_preset else {}
        defaults = defaults_for(
            learner,
            {*preset, *own, *given},
            by_episode=self.method.name == "episode",
            discrete=source.actions.discrete,
            masked=bool(source.action_mask.counts),
        )
        preset = {k: x for k, x in (defaults | preset).items() if k not in own}
        return self.Settings.of(preset | given, type(self).__name__)

    def _set_up(self) -> None:
        with refusing_reserved_names(self):
            self.setup()

    @classmethod
    def algorithm(cls) -> str:
        """Returns the name of the class of rra's that this one is, or is derived from."""
        return next(x for x in cls.__mro__ if x.__module__.startswith("rra.agents.")).__name__

    @property
    def settings(self) -> S:
        """The hyperparameters. One that has a schedule is a tensor of its current value."""
        return self._settings.current

    @settings.setter
    def settings(self, settings: S) -> None:
        self._settings = self._settings.replaced(settings)

    @property
    def action_mask(self) -> ActionMask:
        """Tells from a state which discrete actions the environment allows there."""
        return self.env_source.action_mask

    # What an algorithm defines.

    @abstractmethod
    def setup(self) -> None:
        """Makes what is to be learned, and the optimisers. The constructor calls it."""

    @abstractmethod
    def deterministic_actions(self, raw_states: Array) -> Array:
        """Returns the policy's actions [N, size], which the next call may overwrite."""

    @abstractmethod
    def _round(self, collector: Collector, max_steps: int) -> None:
        """Takes from 1 to `max_steps` steps in each environment, and learns from them."""

    def log(self, name: str, value: Tensor | ArrayLike) -> None:
        """Adds a number, or the mean of a tensor, to the diagnostics. Compiled code may call it."""
        self._diagnostics.log(name, value)

    @property
    def diagnostics(self) -> dict[str, float]:
        """Losses and the like, by name. Each is a mean over the latest round that computed it."""
        return self._diagnostics.state_dict()

    # Training.

    @property
    def n_updates(self) -> int:
        """The calls of `train` so far, the current one included."""
        return self._n_updates

    @property
    def steps_left(self) -> int:
        """The steps that remain of a call of `learn` that was stopped."""
        return max(self.total_steps - self.steps, 0)

    def learn(self, steps: int, callback: Callback | Iterable[Callback] | None = None) -> Self:
        """Trains for `steps` more environment steps, rounded up to a multiple of `n_envs`.

        Each callback gets a `Progress` after each round, and may return False to stop.
        `learn(agent.steps_left)` then goes on as if it had not.
        """
        steps = whole_number("steps", steps, 0)
        callbacks = [callback] if callable(callback) else list(callback or ())
        if steps != self.steps_left:
            self._first_step, self.total_steps = self.steps, self.steps + steps
        if self._collector and self._collector.envs.lost:
            self._collector = None
        while self.steps < self.total_steps:
            self._notice_changes()
            self.env_source.apply_user_changes()
            try:
                self._run_rounds(only_one=bool(callbacks))
            finally:
                self.env_source.ignore_env_changes()
            if callbacks:
                progress = Progress(self, self.total_steps, self._episodes(), self._diagnostics)
                if not run_callbacks(callbacks, progress):
                    break
        self.env_source.after_training()
        if self.method.needs_time_limit or self.env_source.limit_is_inferred:
            probing.warn_of_later_limit(self._episodes(), self.env_source.time_limit)
        return self

    def _run_rounds(self, only_one: bool) -> None:
        # Left unset until the rounds are whole, so that after an error the episodes begin anew.
        collector, self._collector = self._collector or self._new_collector(), None
        while left := self.steps_left:
            self.progress_remaining = left / (self.total_steps - self._first_step)
            self._settings.update(self.progress_remaining)
            try:
                self._run_round(collector, -(-left // collector.size))
            except Diverged as error:
                raise TrainingError(
                    f"training diverged at step {self.steps}: {error}. Try a lower learning_rate"
                ) from None
            self._diagnostics.log("n_updates", self._n_updates)
            if only_one:
                break
        self._collector = collector

    def _run_round(self, collector: Collector, max_steps: int) -> None:
        if self._diagnostics.has_tensors:
            self._diagnostics.start_round()
        self._round(collector, max_steps)

    def _step(self, collector: Collector, actions: Array) -> Transition:
        transition = collector.step(actions)
        self.steps = collector.steps
        return transition

    def _episodes(self) -> list[Episode]:
        """Returns the latest training episodes."""
        return [each for _, each in self._collector.finished] if self._collector else []

    def _new_collector(self) -> Collector:
        # A learner with a replay spends its time on updates, which have a use for the cores.
        cores = torch.get_num_threads() if self.on_policy else 1
        reader, tracker = QuantityReader(self._quantities()), self.method.tracker
        envs = self.env_source.training_envs(self.settings.n_envs, reader, cores)
        saved, self._collector_state = self._collector_state if envs.has_state_dict else None, None
        seeds = np.random.default_rng(0) if saved else self.random
        tracker.restart()
        collector = Collector(envs, self.env_source.actions, tracker, seeds, self.steps)
        if saved:
            collector.load_state_dict(saved)
        else:
            self._abandon_episodes()
        return collector

    def _quantities(self) -> Sequence[str]:
        """Returns the names of those that training reads."""
        return self.objective.inputs

    def _abandon_episodes(self) -> None:  # noqa: B027
        """Is called when new episodes begin in place of those that were under way."""

    def _notice_changes(self) -> None:  # noqa: B027
        """Is called after the user's code has run, which may have changed the agent."""

    # Evaluating and acting.

    def evaluate(
        self,
        episodes: int = 100,
        *,
        seed: int | None = None,
        longest: int | None = None,
        quantities: Iterable[str] = (),
    ) -> evaluation.Evaluation:
        """Returns the objective under `policy`, on a fresh environment and on unseen seeds.

        Where there is no time limit, an episode of over `longest` steps (100,000) is an error. For
        `score`, it keeps each key of a step that has up to 64 numbers, and the named `quantities`.
        """
        episodes = whole_number("episodes", episodes, 1)
        seed = self.seed if seed is None else whole_number("seed", seed, 0)
        random, seeds = np.random.default_rng([seed, EVALUATION]), None
        longest = max(longest or evaluation.LONGEST_EPISODE, self.env_source.time_limit or 0)
        reader = QuantityReader([*self.objective.inputs, *quantities], with_extras=True)
        with self.env_source.evaluation_envs(episodes, seed, reader) as envs:
            if self.env_source.shared:
                self._collector = None
            if isinstance(envs, SerialVecEnv) and isinstance(self.env_source, SingleSource):
                seeds = random.integers(2**31, size=episodes).tolist()
                played = evaluation.play(envs, self.policy(), seeds, longest)
            else:
                played = evaluation.play_together(envs, self.policy(), episodes, random, longest)
        return dataclasses.replace(evaluation.estimate(self.objective, played), seeds=seeds)

    def diagnose(self, episodes: int = 100) -> Diagnosis:
        """Compares the objective with the total, on the latest training episodes and new ones."""
        return diagnose([*self._episodes(), *self.evaluate(episodes).episodes], self.objective)

    def policy(self) -> Policy:
        """Returns a function from an observation, and the last reward, to an action."""
        self._notice_changes()
        return Policy(self)

    def restore_wrappers[E](self, env: E) -> E:
        """Gives a fresh environment the statistics that its wrappers learned in training.

        `evaluate` does the same. Use it before playing `policy` under `NormalizeObservation`.
        """
        wrapper_state.write_for_evaluation(named_layers(env), self.env_source.wrapper_state())
        return env

    # Saving, copying and closing.

    def state_dict(self) -> Nest:
        """Returns all that training has changed. As in torch, its tensors are not copies.

        The entry "training" has the episodes under way and any replay, and may be left out.
        """
        self._notice_changes()
        collector = self._collector.state_dict() if self._collector else self._collector_state
        return {
            "steps": self.steps,
            "n_updates": self.n_updates,
            "random": self.random.bit_generator.state,
            "method": self.method.state_dict(),
            "wrappers": wrapper_state.serialize(self.env_source.wrapper_state()),
            "diagnostics": self._diagnostics.state_dict(),
            "attributes": state_of_attributes(own_attributes(self), self),
            "training": {"schedule": [self._first_step, self.total_steps], "collector": collector},
        }

    def load_state_dict(self, state: Nest) -> None:
        """Takes on the `state_dict` of an agent that was built as this one was."""
        self.steps, self._n_updates = state["steps"], state["n_updates"]
        self.random.bit_generator.state = state["random"]
        self.method.load_state_dict(state["method"])
        self.env_source.load_wrapper_state(wrapper_state.deserialize(state["wrappers"]))
        self._diagnostics.load_state_dict(state["diagnostics"])
        load_attributes(vars(self), state["attributes"], self.device)
        training: Nest = state.get("training", {"schedule": [self.steps] * 2, "collector": None})
        self._first_step, self.total_steps = training["schedule"]
        self._collector, self._collector_state = None, copy.deepcopy(training["collector"])

    def description(self) -> dict[str, Any]:
        """Returns what it takes to build this agent again, for JSON."""
        return {
            "learner": self.algorithm(),
            "subclass": None if type(self).__module__.startswith("rra.") else type(self).__name__,
            "objective": storage.describe_objective(self.objective),
            "method": self.method.name,
            "features": list(self.method.tracker.feature_names),
            "seed": self.seed,
            "steps": self.steps,
            "settings": self._settings.to_dict(),
            "unsaved_settings": self._settings.unsaved(),
            "environment": self.env_source.to_dict(),
            "limit_is_inferred": self.env_source.limit_is_inferred,
            "masked": bool(self.action_mask.counts),
            "action_scale": self.env_source.actions.scale,
        }

    def snapshot(self, resumable: bool = False) -> Snapshot:
        """Returns what `save` writes. Its tensors are copies, unless it is `resumable`."""
        state, tensors = self.state_dict(), dict[str, Tensor]()
        if not resumable:
            del state["training"]
        record = self.description() | {"state": take_apart(state, "state", tensors)}
        return Snapshot(
            record, tensors if resumable else {k: x.clone() for k, x in tensors.items()}
        )

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, resumable: bool = True
    ) -> None:
        """Writes a folder that `rra.load` opens. It replaces another agent's only if told to.

        `resumable=False` leaves out what only training needs, above all the replay.
        """
        replaceable = None if overwrite else self._saves
        self._saves.add(storage.write(path, *self.snapshot(resumable), replaceable))

    def __getstate__(self) -> dict[str, Any]:
        """A copy begins new episodes: not every environment can be copied in mid-step."""
        return vars(self) | {"_collector": None}

    def copy_for_acting(self) -> Self:
        """Returns a shallow copy that has no environments and no stored steps."""
        agent = copy.copy(self)
        agent.env_source, agent._collector_state = self.env_source.without_environments(), None
        return agent

    def close(self) -> None:
        """Closes the environments that the agent made, and none that it was given.

        It can still be used: it then makes new ones.
        """
        if self._collector:
            self._collector_state, self._collector = self._collector.state_dict(), None
        self.env_source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
