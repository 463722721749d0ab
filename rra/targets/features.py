"""The features of the `episode` method alone, for acting, with no state of their own."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rra.algebra.quantities import with_reward_first
from rra.targets.tracker import Tracker
from rra_kernels.capture import captured, tensor_view


class Features:
    """What a `Tracker` would show, for any number of episodes that others carry.

    An episode is carried as one row: its steps so far, the tracker's state, and the size of the
    largest reward to each discounted extreme. So one recording serves every policy of an agent.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self.size = tracker, len(tracker.feature_names)
        channels = tracker.channels
        self._first = np.array([0, *channels.scan.initial, *[0] * len(channels.extremes)], float)
        is_scalar = "reward" in tracker.inputs
        self.needed = list(dict.fromkeys(["reward"] * is_scalar + [*channels.feature_inputs]))
        """The quantities that a step must give. Any others only add to sums that no policy sees."""
        self._widths = [1, len(channels.scan.initial), len(channels.extremes)]

    @property
    def compiled(self) -> bool:
        return self._tracker.compiled

    def initial(self, count: int) -> NDArray[np.float64]:
        """Returns the rows [count, carried] at the start of an episode."""
        return self._first[None].repeat(count, 0)

    @captured
    def step(
        self, carried: Tensor, observations: Tensor, quantities: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the rows after a step, and the observations [N, size] joined with the features.

        `quantities` [N, Q] are the reward, and then the others `needed`. Where `first` is set, an
        episode begins instead, and they are ignored.
        """
        tracker, never = self._tracker, torch.zeros_like(first)
        given = dict(zip(with_reward_first(self.needed), quantities.T, strict=True))
        zeros = torch.zeros_like(given["reward"])
        inputs = [given.get(name, zeros) for name in tracker.inputs]
        elapsed, state, largest = carried.split_with_sizes(self._widths, 1)
        elapsed, unknown = elapsed + 1, torch.full_like(zeros, math.nan)
        typical = [unknown] * len(tracker.channels.averaged)
        _, state, features = tracker.equations(
            inputs, elapsed[:, 0], never, never, *state.T, *typical
        )
        if sizes := tracker.step_sizes(inputs):
            largest = largest.maximum(torch.stack(sizes, dim=1))
            tracker.clip(features, largest.maximum(tensor_view(tracker.memory["largest"])))
        carried = torch.cat([elapsed, state, largest], dim=1)
        carried = torch.where(first[:, None], tensor_view(self._first), carried)
        features = torch.where(
            first[:, None], tensor_view(tracker.channels.first_features), features
        )
        return carried, torch.cat([observations, features.float()], dim=1)
