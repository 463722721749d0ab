"""A trained agent, for use in someone else's loop."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from rra.agents.sampling.spaces import Array
from rra.agents.sources.source import EnvSource
from rra.targets.features import Features
from rra_kernels.locks import fork_safe_lock

_NO = np.zeros(1, bool)
_lock = fork_safe_lock()  # the policies of one agent share its buffers


class Acting(Protocol):
    """What a policy needs of an agent."""

    env_source: EnvSource
    policy_features: Features

    def deterministic_actions(self, raw_states: Array) -> Array: ...

    def copy_for_acting(self) -> "Acting": ...


def _require_finite(name: str, values: Array) -> None:
    if not math.isfinite(np.vdot(values, values)) and not np.isfinite(values).all():
        raise ValueError(f"the {name} holds NaN or infinity")


class Policy:
    """An agent's deterministic policy. It carries the running statistic of an episode, or a batch.

    It follows its agent's further training. A pickled or copied one keeps the weights of that time.
    """

    def __init__(self, agent: Acting) -> None:
        self._agent = agent
        self._carried: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_agent": self._agent.copy_for_acting()}

    def __call__(
        self, observation: Any, reward: ArrayLike | None = None, first: ArrayLike = False
    ) -> Any:
        """Returns the action, or a batch of them for a batch of observations.

        Args:
            observation: As the environment gave it.
            reward: The last one received. None begins a new episode, for the whole of a batch.
            first: In a batch, True for each observation that begins an episode.
        """
        encoder = self._agent.env_source.observations
        if (observations := encoder.of_single(observation)) is None:
            return self.act(encoder.of_batch(observation), reward, first)
        return self.act(observations, reward, first)[0]

    def act(self, observations: Array, reward: ArrayLike | None, first: ArrayLike = False) -> Array:
        """Returns the actions [N, ...] for observations [N, size] that are flattened already."""
        agent, count = self._agent, len(observations)
        _require_finite("observation", observations)
        if reward is None:
            self._carried = agent.policy_features.initial(count)
        elif self._carried is None:
            raise ValueError("an episode's first call must have reward=None")
        rewards = np.zeros(count) if reward is None else np.array(reward, float).ravel()
        if not len(rewards) == len(self._carried) == count:
            raise ValueError(
                f"a reward must be one number for each of the {len(self._carried)} episodes under "
                f"way, not {len(rewards)} beside {count} observation(s)"
            )
        if not (isinstance(reward, float) and math.isfinite(reward)):
            _require_finite("reward", rewards)
        with _lock:
            if agent.policy_features.size:
                if reward is None or first is not False or count > 1:
                    begins = np.broadcast_to(np.asarray(reward is None or first, bool), count)
                else:
                    begins = _NO
                carried, states = agent.policy_features.step(
                    self._carried, observations, rewards, begins
                )
                self._carried[...], observations = carried, states
            return agent.env_source.actions.for_environment(
                agent.deterministic_actions(observations)
            )
