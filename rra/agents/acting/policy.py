"""A trained agent, for use in someone else's loop."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from rra.agents.sampling.masks import given_mask, given_masks
from rra.agents.sampling.quantities import QuantityReader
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
        raise ValueError(f"{name} holds NaN or infinity")


class Policy:
    """An agent's deterministic policy. It carries the running statistic of an episode, or a batch.

    It follows its agent's further training. A pickled or copied one keeps the weights of that time.
    """

    def __init__(self, agent: Acting) -> None:
        self._agent, self._reader = agent, QuantityReader(agent.policy_features.needed)
        self.inputs = self._reader.names
        """The quantities that `act` takes."""
        self._carried: Array | None = None
        self._actions: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_agent": self._agent.copy_for_acting()}

    def __call__(
        self,
        observation: Any,
        reward: ArrayLike | None = None,
        info: Any = None,
        first: ArrayLike = False,
    ) -> Any:
        """Returns the action, or a batch of them for a batch of observations.

        Args:
            observation: As the environment gave it.
            reward: The last one received. None begins a new episode, for the whole of a batch.
            info: As the environment gave it, if it holds an action mask or a running quantity.
            first: In a batch, True for each observation that begins an episode.
        """
        if info is not None and not isinstance(info, Mapping | list):
            raise TypeError(f"info must be a dict, not {info!r}. Give `first` by its name")
        source, quantities = self._agent.env_source, None
        if (flat := source.observations.of_single(observation)) is None:
            return self._act_on_batch(observation, reward, info, first)
        if reward is not None:
            self._require_episodes(1, 1)
            row = self._reader.of_step(observation, reward, self._actions[0], info)
            quantities = np.array([row])
        if source.action_mask.counts:
            mask = source.action_mask.encode([given_mask(None, observation, info)], [False])
            flat = np.hstack([flat, mask])
        return self.act(flat, quantities, first)[0]

    def _act_on_batch(self, observations: Any, rewards: Any, info: Any, first: ArrayLike) -> Array:
        source, quantities = self._agent.env_source, None
        count = len(flat := source.observations.of_batch(observations))
        if rewards is not None:
            self._require_episodes(count, len(np.atleast_1d(rewards)))
            going_on = ~np.broadcast_to(np.asarray(first, bool), count)
            quantities = self._reader.of_batch(observations, rewards, self._actions, info, going_on)
        if source.action_mask.counts:
            masks = given_masks(None, observations, info, count)
            # A mask may allow nothing in an episode's last state, where the action is ignored.
            may_be_empty = [each is not None for each in masks]
            flat = np.hstack([flat, source.action_mask.encode(masks, may_be_empty)])
        return self.act(flat, quantities, first)

    def _require_episodes(self, observations: int, rewards: int) -> None:
        if self._carried is None:
            raise ValueError("an episode's first call must have reward=None")
        if not observations == rewards == len(self._carried):
            raise ValueError(
                f"a reward must be one number for each of the {len(self._carried)} episodes under "
                f"way, not {rewards} beside {observations} observation(s)"
            )

    def act(self, observations: Array, quantities: Array | None, first: ArrayLike = False) -> Array:
        """As a call, on a `VecEnv`'s flat observations [N, size] and the `inputs` [N, Q]."""
        agent, count = self._agent, len(observations)
        features = agent.policy_features
        _require_finite("the observation", observations)
        if quantities is None:
            self._carried, quantities, first = (
                features.initial(count),
                np.zeros((count, len(self.inputs))),
                True,
            )
        else:
            _require_finite("the reward or another quantity", quantities)
        assert self._carried is not None
        with _lock:
            if features.size:
                is_usual = first is False and count == 1
                begins = _NO if is_usual else np.broadcast_to(np.asarray(first, bool), count)
                carried, observations = features.step(
                    self._carried, observations, quantities, begins
                )
                self._carried[...] = carried
            self._actions = agent.env_source.actions.for_environment(
                agent.deterministic_actions(observations)
            )
        return self._actions.copy() if len(self.inputs) > 1 else self._actions  # type: ignore[no-any-return]
