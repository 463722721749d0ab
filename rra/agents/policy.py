"""A trained agent, for use in someone else's loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rra.agents.collector import states_of
from rra.agents.spaces import Array
from rra.agents.world import World
from rra.targets import Tracker


class Policy:
    """Deterministic. It carries the running statistic of one episode, or of a batch of them."""

    def __init__(
        self,
        world: World,
        act: Callable[[Array], Array],
        tracker: Callable[[int, Tracker | None], Tracker],
    ) -> None:
        self._world, self._act, self._new_tracker = world, act, tracker
        self._tracker: Tracker | None = None

    def __call__(
        self, observation: Any, reward: ArrayLike | None = None, first: ArrayLike = False
    ) -> Any:
        """The action, or a batch of them for a batch of observations.

        Args:
            observation: As the environment gave it.
            reward: The last one received. None begins a new episode, for the whole of a batch.
            first: In a batch, True for each observation that begins an episode.
        """
        encoder = self._world.observations
        single = encoder.is_single(observation)
        observations = encoder.of_list([observation]) if single else encoder.of_batch(observation)
        rewards = np.zeros(len(observations)) if reward is None else np.ravel(reward)
        for name, values in (("observation", observations), ("reward", rewards)):
            if not np.isfinite(values).all():
                raise ValueError(f"the {name} holds NaN or infinity")
        if reward is None:
            self._tracker = self._new_tracker(len(observations), self._tracker)
        elif self._tracker is None:
            raise ValueError("an episode's first call must have reward=None")
        else:
            never = np.zeros(len(observations), bool)
            self._tracker.step(rewards, never, never, real=np.logical_not(first))
        chosen = self._act(states_of(observations, self._tracker.features))
        actions = self._world.actions.for_environment(chosen)
        return actions[0] if single else actions
