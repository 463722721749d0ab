"""What an agent knows of its environment, which is saved with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from gymnasium import Env

from rra.agents.sampling.spaces import ActionSpec, ObservationEncoder, Part
from rra.agents.sampling.vec_envs import VecEnv
from rra.agents.sources.wrapper_state import State

_DESCRIBED = "id", "observation_parts", "action_parts", "time_limit", "arguments"


@dataclass
class EnvSource:
    """Enough to act. Its subclasses, in `live` and `sources`, can also run the environment."""

    id: str | None
    observation_parts: list[Part]
    action_parts: list[Part]
    time_limit: int | None
    arguments: dict[str, Any] | None = None
    """What `gymnasium.make(id)` needs to build it again, or None if that cannot be done."""
    limit_is_inferred: bool = field(default=False, init=False)
    """Whether the environment was only seen to truncate its episodes there."""
    fixed_size: int | None = field(default=None, init=False)
    """How many copies there must be, where the agent cannot choose."""
    shared: bool = field(default=False, init=False)
    """Whether an evaluation has to borrow the environments of the training."""

    def __post_init__(self) -> None:
        self.observations = ObservationEncoder(self.observation_parts)
        self.actions = ActionSpec(self.action_parts)
        self._learned: State = {}

    def describe(self) -> dict[str, Any]:
        return {name: x for name, x in asdict(self).items() if name in _DESCRIBED}

    @staticmethod
    def described(description: dict[str, Any]) -> "EnvSource":
        parts: dict[str, Any] = {
            x: [Part(**each) for each in description[x]]
            for x in ("observation_parts", "action_parts")
        }
        return EnvSource(**description | parts)

    def without_environments(self) -> "EnvSource":
        """All that acting needs."""
        source = EnvSource.described(self.describe())
        source.actions = self.actions
        return source

    def wrapper_state(self) -> State:
        """What the wrappers of the first training environment have learned."""
        return self._learned

    def load_wrapper_state(self, state: State) -> None:
        self._learned = state

    def before_users_code(self) -> None:
        """What has changed in the environment until now was its own doing."""

    def after_users_code(self) -> None:
        """Takes over any setting that the user has changed in the environment since."""

    def after_training(self) -> None:
        """A call of `learn` has ended well."""

    def for_training(self, size: int, cores: int = 1) -> VecEnv:
        raise ValueError(
            "this agent's environment could not be saved: give it to rra.load(path, env=...)"
        )

    @contextmanager
    def for_evaluation(self, episodes: int, seed: int) -> Iterator[VecEnv | Env[Any, Any]]:
        """A fresh environment if one can be had, which is closed afterwards."""
        yield self.for_training(episodes)

    def close(self) -> None:
        """Closes the environments that were made for it. They are made again if needed."""
