"""The `episode` method as a Gymnasium wrapper, for another library's learner."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rra.agents.sampling.quantities import QuantityReader
from rra.agents.sampling.spaces import Array, ObservationEncoder, leaves_of
from rra.algebra import Aggregator, as_objective
from rra.targets import Tracker
from rra_envs.base.limits import time_limit_of


class ObjectiveWrapper(
    gymnasium.Wrapper[Array, Any, Any, Any], gymnasium.utils.RecordConstructorArgs
):
    """An environment whose plain sum of rewards is `objective` of the original rewards.

    Train on it with gamma = 1, or near it. The observation is the original one, flattened, and then
    the running statistic and the time. Nothing comes after a time limit, so that terminates the
    episode. `info["reward"]` holds the original reward.

    A pooled objective has no sum that fits each episode. Its rewards are the first-order change in
    the value of the episodes so far, which for `sharpe()` is the differential Sharpe ratio.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], objective: Aggregator | str) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, objective=objective)
        super().__init__(env)
        self.objective = as_objective(objective)
        self._encoder = ObservationEncoder(list(leaves_of(env.observation_space)))
        self._limit = time_limit_of(env)
        # Not told the limit: its signals would count on it, and an outer wrapper may end sooner.
        self._tracker = Tracker(self.objective)
        self._reader = QuantityReader(self.objective.inputs)
        self._discount = float(self._tracker.discounts.max())
        size = len(self._encoder.scalings) + len(self._tracker.feature_names) + len(self._clocks(0))
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)

    def _clocks(self, elapsed: float) -> list[float]:
        """With gamma = 1, a learner must see what a reward is still worth, and the time left."""
        worth = [self._discount**elapsed] if self._discount < 1 else []
        return [*worth, 1 - elapsed / self._limit] if self._limit else worth

    def _observe(self, observation: Any, features: Array, elapsed: float) -> Array:
        parts = self._encoder.of_list([observation])[0], features[0], self._clocks(elapsed)
        return np.concatenate(parts, dtype=np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._tracker.restart()
        return self._observe(observation, self._tracker.features, 0), info

    def step(self, action: Any) -> tuple[Array, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        tracker, elapsed = self._tracker, self._tracker.elapsed[0]
        row = self._reader.of_step(observation, reward, action, info)
        quantities = {name: [x] for name, x in zip(self._reader.names, row, strict=True)}
        signals, features = tracker.step(quantities, [terminated], [truncated])
        gain = (tracker.channel_weights() * tracker.discounts**elapsed * signals[0]).sum()
        gain += tracker.channels.offset * (elapsed == 0)
        observation = self._observe(observation, features, elapsed + 1)
        return (
            observation,
            float(gain),
            bool(terminated or truncated),
            False,
            info | {"reward": reward},
        )
