"""What an agent knows of its environment, which is saved with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from rra.agents.sampling.masks import ActionMask
from rra.agents.sampling.quantities import QuantityReader
from rra.agents.sampling.spaces import ActionSpec, Array, ObservationEncoder, Part
from rra.agents.sampling.vec_envs import StepFormat, VecEnv
from rra.agents.sources.wrapper_state import State

_DESCRIBED = "id", "observation_parts", "action_parts", "time_limit", "arguments"


@dataclass
class EnvSource:
    """The spaces and time limit of an environment, which are enough to act.

    Its subclasses, in `live` and `kinds`, can also run the environment.
    """

    id: str | None
    observation_parts: list[Part]
    action_parts: list[Part]
    time_limit: int | None
    arguments: dict[str, Any] | None = None
    """The arguments with which `gymnasium.make(id)` rebuilds it, or None if it cannot."""
    limit_is_inferred: bool = field(default=False, init=False)
    """Whether `time_limit` was observed from truncated episodes, and not declared."""
    fixed_size: int | None = field(default=None, init=False)
    """The number of parallel environments, if the agent cannot choose it."""
    shared: bool = field(default=False, init=False)
    """Whether evaluation must use the training environments, since no others can be made."""

    def __post_init__(self) -> None:
        self.observations = ObservationEncoder(self.observation_parts)
        self.actions = ActionSpec(self.action_parts)
        self.action_mask = ActionMask()
        self._learned: State = {}

    def use_action_masks(self) -> None:
        """Makes a mask a part of each state, from now on."""
        counts = tuple(self.actions.part.counts.tolist())
        self.action_mask = ActionMask(len(self.observations.scalings), counts)

    def gives_masks(self) -> bool:
        """Whether its actions are discrete, and a reset of a spare environment gives a mask."""
        if not self.actions.discrete:
            return False
        with self.evaluation_envs(1, 0, QuantityReader(())) as envs:
            return envs.gives_masks()

    def random_actions(self, raw_states: Array, random: np.random.Generator) -> Array:
        """Returns a learner's actions [N, size], uniform over those that the states allow."""
        if self.action_mask.counts:
            return self.action_mask.sample(raw_states, random)
        return self.actions.uniform(len(raw_states), random)

    def _format(self, reader: QuantityReader) -> StepFormat:
        return StepFormat(self.observations, self.action_mask, reader)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields that are saved with an agent, for JSON."""
        return {name: x for name, x in asdict(self).items() if name in _DESCRIBED}

    @staticmethod
    def from_dict(description: dict[str, Any]) -> "EnvSource":
        """Rebuilds a source from the result of `to_dict`."""
        parts: dict[str, Any] = {
            x: [Part(**each) for each in description[x]]
            for x in ("observation_parts", "action_parts")
        }
        return EnvSource(**description | parts)

    def without_environments(self) -> "EnvSource":
        """Returns a source that has all that acting needs, and no running environments."""
        source = EnvSource.from_dict(self.to_dict())
        source.actions, source.action_mask = self.actions, self.action_mask
        return source

    def wrapper_state(self) -> State:
        """Returns what the wrappers of the first training environment have learned."""
        return self._learned

    def load_wrapper_state(self, state: State) -> None:
        self._learned = state

    def ignore_env_changes(self) -> None:
        """Marks all changes to the environment so far as its own, before the user's code runs."""

    def apply_user_changes(self) -> None:
        """Applies any setting that the user has since changed to all the parallel environments."""

    def after_training(self) -> None:
        """Is called when `learn` has ended without an error."""

    def training_envs(self, size: int, reader: QuantityReader, cores: int = 1) -> VecEnv:
        """Returns `size` parallel environments, stepped on up to `cores` processes."""
        raise ValueError(
            "this agent's environment could not be saved: give it to rra.load(path, env=...)"
        )

    @contextmanager
    def evaluation_envs(self, episodes: int, seed: int, reader: QuantityReader) -> Iterator[VecEnv]:
        """Yields fresh environments, if any can be made, and closes them afterwards."""
        yield self.training_envs(episodes, reader)

    def close(self) -> None:
        """Closes the environments that this source made. They are made again if needed."""
