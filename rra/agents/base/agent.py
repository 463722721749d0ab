"""What every learner does alike: set up, learn, evaluate, act and save."""

import copy
import dataclasses
import json
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from rra import storage
from rra.agents import time_limits
from rra.agents.acting import evaluation
from rra.agents.acting.policy import Policy
from rra.agents.networks.optimizer import Diverged
from rra.agents.sampling.collector import Collector, Episode, TrainingError, Transition
from rra.agents.sampling.spaces import Array
from rra.agents.sampling.vec_envs import VecEnv
from rra.agents.sources import wrapper_state
from rra.agents.sources.attributes import named_layers
from rra.agents.sources.kinds import EnvLike, source_of
from rra.agents.sources.seeding import EVALUATION, TRAINING
from rra.agents.sources.source import EnvSource
from rra.algebra import Aggregator, as_objective
from rra.alignment import Diagnosis, diagnose
from rra.settings.checks import whole_number
from rra.settings.learners import Settings
from rra.settings.presets import PRESETS
from rra.storage.nesting import Nest, prefixed, put_together, take_apart, under
from rra.targets.features import Features
from rra.targets.methods import choose_method

S = TypeVar("S", bound=Settings)
E = TypeVar("E")


class Progress:
    """What a callback is told after each round of training."""

    def __init__(self, agent: "Agent[Any]", total: int, episodes: list[Episode]) -> None:
        self.agent, self.steps, self.total, self._episodes = agent, agent.steps, total, episodes

    @cached_property
    def recent(self) -> evaluation.Evaluation | None:
        """The objective on the latest training episodes, or None before one has ended."""
        return evaluation.estimate(self.agent.objective, self._episodes) if self._episodes else None


class Snapshot(NamedTuple):
    """An agent as it is saved: what JSON can hold, and the rest."""

    record: dict[str, Any]
    tensors: dict[str, Tensor]


Callback = Callable[[Progress], object]


def _is_false(answer: Any) -> bool:
    """As a comparison gives it, in Python, NumPy or torch. A loss of 0 is not."""
    kind = str(getattr(answer, "dtype", type(answer).__name__))
    return kind in ("bool", "torch.bool") and np.prod(np.shape(answer)) == 1 and not answer


class Agent(ABC, Generic[S]):
    """A learner.

    Args:
        env: A Gymnasium id, environment or vector environment, or a function that makes one.
        objective: An aggregator, or its text.
        seed: Decides all that is random. Evaluating in between changes nothing.
        method: "suffix", "episode", or "auto" for the one that is right for the objective.
        settings: The fields of the learner's `Settings`, over any preset for the environment.
    """

    Settings: ClassVar[type[Settings]]
    _on_policy: ClassVar[bool] = False
    _reads_own_values = False
    """Whether a recording holds values from a user's code, which may change at any time."""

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
        limit = self.Settings.of(settings, type(self).__name__).time_limit
        self.env_source = env if isinstance(env, EnvSource) else source_of(env, limit)
        self.settings: S = self._settle(settings)
        self.method = choose_method(
            method, self.objective, self.env_source.time_limit, self._on_policy
        )
        if self._lacks_time_limit and self.env_source is not env:
            self.env_source.time_limit = limit = time_limits.undeclared_limit(self.env_source)
            self.env_source.limit_is_inferred = limit is not None
            self.method = choose_method(method, self.objective, limit, self._on_policy)
        self.steps = 0
        """The environment steps that it has learned from."""
        self._random = np.random.default_rng([self.seed, TRAINING])
        self._tracker = self.method.tracker(self.settings.n_envs)
        self._features = Features(self._tracker)
        self._collector: Collector | None = None
        self._paused: Nest | None = None  # a saved collector, until there is one to take it on
        self._first_step = self._last_step = self._round_start = 0
        self._saves: set[str] = set()  # those that it has written or grown from, and may replace

    def __getstate__(self) -> dict[str, Any]:
        """A copy begins new episodes: not every environment can be copied in mid-step."""
        return vars(self) | {"_collector": None}

    def _without_training(self) -> Self:
        """A shallow copy that can only act."""
        agent = copy.copy(self)
        agent.env_source, agent._paused = self.env_source.without_environments(), None
        return agent

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the environments that the agent made, and none that it was given.

        It can still be used: it then makes new ones.
        """
        if self._collector:
            self._paused, self._collector = self._collector.state_dict(), None
        self.env_source.close()

    @classmethod
    def algorithm(cls) -> str:
        """The name of the learner of rra's that this class is, or is derived from."""
        return next(x for x in cls.__mro__ if x.__module__.startswith("rra.agents.")).__name__

    @property
    def _lacks_time_limit(self) -> bool:
        """Whether the agent would be shown the steps left, if a limit were known."""
        undiscounted = self.method.name == "episode" and max(self.method.discounts) == 1
        return undiscounted and not self.env_source.time_limit

    def _settle(self, given: dict[str, Any]) -> Any:
        name, size = self.algorithm(), self.env_source.fixed_size
        if size and given.setdefault("n_envs", size) != size:
            raise ValueError(
                f"n_envs must be {size}, not {given['n_envs']}: that is how many environments were "
                "given, and they cannot be copied. Pass a function that makes one"
            )
        return self.Settings.of(PRESETS.get((name, str(self.env_source.id)), {}) | given, name)

    @abstractmethod
    def _round(self, collector: Collector, most: int) -> None:
        """Takes from 1 to `most` steps in each environment, and learns from them."""

    @abstractmethod
    def _act(self, states: Array) -> Array:
        """The deterministic policy. The next call may overwrite its result."""

    @abstractmethod
    def _tensors(self) -> dict[str, Tensor]:
        """What it has learned."""

    @abstractmethod
    def _restore(self, tensors: dict[str, Tensor]) -> None: ...

    def _step(self, collector: Collector, actions: Array) -> Transition:
        transition = collector.step(actions)
        self.steps = collector.steps
        return transition

    def _notice_changes(self) -> None:
        """The user's code has run, and may have changed the agent."""

    def _on_interruption(self) -> None:
        """The episodes under way have been abandoned."""

    @property
    def steps_left(self) -> int:
        """Of a `learn` call that was stopped."""
        return max(self._last_step - self.steps, 0)

    def learn(self, steps: int, callback: Callback | Iterable[Callback] | None = None) -> Self:
        """Trains for `steps` more environment steps, rounded up to a multiple of `n_envs`.

        Each callback gets a `Progress` after each round, and may return False to stop.
        `learn(agent.steps_left)` then goes on as if it had not.
        """
        steps = whole_number("steps", steps, 0)
        callbacks = [callback] if callable(callback) else list(callback or ())
        if steps != self.steps_left:
            self._first_step, self._last_step = self.steps, self.steps + steps
        if self._collector and self._collector.envs.lost:
            self._collector = None
        while self.steps < self._last_step:
            self._notice_changes()
            self.env_source.after_users_code()
            try:
                self._rounds(only_one=bool(callbacks) or self._reads_own_values)
            finally:
                self.env_source.before_users_code()
            if callbacks and self._collector:
                episodes = [each for _, each in self._collector.finished]
                progress = Progress(self, self._last_step, episodes)
                if any([_is_false(each(progress)) for each in callbacks]):  # noqa: C419, as all run
                    break
        self.env_source.after_training()
        self._mention_time_limit()
        return self

    def _rounds(self, only_one: bool) -> None:
        """To the end of the call, with none of the user's code in between."""
        # Left unset until the rounds are whole, so that after an error the episodes begin anew.
        collector, self._collector = self._collector or self._new_collector(), None
        while self.steps < self._last_step:
            self._round_start = self.steps
            try:
                self._round(collector, -((self.steps - self._last_step) // collector.size))
            except Diverged as error:
                raise TrainingError(
                    f"training diverged at step {self.steps}: {error}. Try a lower learning_rate"
                ) from None
            if only_one:
                break
        self._collector = collector

    def _mention_time_limit(self) -> None:
        """One that random actions never lasted long enough to meet."""
        if self._collector and (self._lacks_time_limit or self.env_source.limit_is_inferred):
            ends = [(len(x.rewards), not x.terminated) for _, x in self._collector.finished]
            limit = time_limits.limit_among(sorted(ends, reverse=True))
            if limit and limit > (self.env_source.time_limit or 0):
                warnings.warn(
                    f"the environment truncates its episodes at step {limit}, but declares no "
                    f"limit. With time_limit={limit}, the agent would see the steps left",
                    stacklevel=3,
                )

    def _new_collector(self) -> Collector:
        # A replay's learner spends its time on updates, which have a use for the cores.
        cores = torch.get_num_threads() if self._on_policy else 1
        batch = self.env_source.for_training(self.settings.n_envs, cores)
        paused, self._paused = self._paused if batch.has_state_dict else None, None
        seeds = np.random.default_rng(0) if paused else self._random
        self._tracker.restart()
        collector = Collector(batch, self.env_source.actions, self._tracker, seeds, self.steps)
        if paused:
            collector.load_state_dict(paused)
        else:
            self._on_interruption()
        return collector

    def evaluate(
        self, episodes: int = 100, *, seed: int | None = None, longest: int | None = None
    ) -> evaluation.Evaluation:
        """The objective under `policy`, on a fresh environment and seeds that training never saw.

        Where there is no time limit, an episode of over `longest` steps (100,000) is an error.
        """
        episodes = whole_number("episodes", episodes, 1)
        seed = self.seed if seed is None else whole_number("seed", seed, 0)
        random, seeds = np.random.default_rng([seed, EVALUATION]), None
        longest = max(longest or evaluation.LONGEST_EPISODE, self.env_source.time_limit or 0)
        with self.env_source.for_evaluation(episodes, seed) as env:
            if self.env_source.shared:
                self._collector = None
            if isinstance(env, VecEnv):
                played = evaluation.play_together(env, self.policy(), episodes, random, longest)
            else:
                seeds = random.integers(2**31, size=episodes).tolist()
                played = evaluation.play(env, self.policy(), seeds, longest)
        return dataclasses.replace(evaluation.estimate(self.objective, played), seeds=seeds)

    def diagnose(self, episodes: int = 100) -> Diagnosis:
        """The objective against the total, on an evaluation and the latest training episodes."""
        recent = [each for _, each in self._collector.finished] if self._collector else []
        return diagnose([*recent, *self.evaluate(episodes).episodes], self.objective)

    def policy(self) -> Policy:
        """A function from an observation, and the last reward, to an action."""
        self._notice_changes()
        return Policy(self)

    def restore_wrappers(self, env: E) -> E:
        """Gives a fresh environment the statistics that its wrappers learned in training.

        `evaluate` does the same. Use it before playing `policy` under `NormalizeObservation`.
        """
        wrapper_state.write_for_evaluation(named_layers(env), self.env_source.wrapper_state())
        return env

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, resumable: bool = True
    ) -> None:
        """Writes a folder that `rra.load` opens. It replaces another agent's only if told to.

        `resumable=False` leaves out what only training needs, above all the replay.
        """
        record, tensors = self.snapshot()
        if resumable:
            record["training"], arrays = take_apart(self._training(), "training")
            tensors |= arrays
        self._saves.add(storage.write(path, record, tensors, None if overwrite else self._saves))

    def snapshot(self) -> Snapshot:
        """A copy of what it has learned, for `resume_from`."""
        self._notice_changes()
        wrappers, learned = wrapper_state.take_apart(self.env_source.wrapper_state())
        record = {
            "learner": self.algorithm(),
            "subclass": None if type(self).__module__.startswith("rra.") else type(self).__name__,
            "objective": storage.describe_objective(self.objective),
            "method": self.method.name,
            "features": list(self._tracker.feature_names),
            "seed": self.seed,
            "steps": self.steps,
            "random": self._random.bit_generator.state,
            "settings": dataclasses.asdict(self.settings),
            "environment": self.env_source.describe(),
            "limit_is_inferred": self.env_source.limit_is_inferred,
            "action_scale": self.env_source.actions.scale,
            "wrappers": wrappers,
            **self._record(),
        }
        tensors = self._tensors() | prefixed("tracker", self._tracker.memory) | learned
        return Snapshot(record, {name: x.detach().cpu().clone() for name, x in tensors.items()})

    def _record(self) -> dict[str, Any]:
        return {}

    def _training(self) -> Nest:
        """All else that the next round depends on."""
        return {
            "schedule": [self._first_step, self._last_step],
            "method": self.method.state_dict(),
            "collector": self._collector.state_dict() if self._collector else self._paused,
        }

    def _restore_training(self, training: Nest) -> None:
        self._first_step, self._last_step = training["schedule"]
        self.method.load_state_dict(training["method"])
        self._collector, self._paused = None, training["collector"]

    def has_the_environment_of(self, record: dict[str, Any]) -> bool:
        """Whether a saved agent trained on as many copies of this environment, as far as shows."""
        saved, ours = record["environment"], self.env_source.describe()
        ours |= {"arguments": None} if saved["arguments"] is None else {}  # they were not known
        counts = self.settings.n_envs, record["settings"]["n_envs"]
        return json.dumps(ours) == json.dumps(saved) and counts[0] == counts[1]

    def resume_from(self, record: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Takes on the state of a `snapshot`. `rra.load` calls this."""
        if list(self._tracker.feature_names) != record["features"]:
            raise ValueError(
                f"the agent was trained to see {record['features']}, but with this environment and "
                f"objective it would see {list(self._tracker.feature_names)}"
            )
        self._saves = {record["save"]} if "save" in record else set()
        self._first_step = self._last_step = self.steps = record["steps"]
        self._random.bit_generator.state = record["random"]
        self._tracker.memory = under("tracker", tensors)
        self.method.refresh(self._tracker)
        self._restore(tensors)
        self.env_source.load_wrapper_state(wrapper_state.put_together(record["wrappers"], tensors))
        # Another environment's steps are no lesson for this one.
        if "training" in record and self.has_the_environment_of(record):
            self._restore_training(put_together(record["training"], tensors, "training"))
