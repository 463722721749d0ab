"""Whole episodes of different lengths, given end to end as one array and their lengths."""

from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rra.algebra import Aggregator, as_objective
from rra.targets import calls
from rra_kernels import reference
from rra_kernels.cpu import ragged as on_cpu
from rra_kernels.cpu import recycling
from rra_kernels.fallback import Kernel
from rra_kernels.gpu import ragged as on_gpu
from rra_kernels.gpu.backend import Gpu
from rra_kernels.graph import Node
from rra_kernels.scan import states

Array = NDArray[Any]


def _on_host(values: Any) -> Array:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _floats(rewards: Any) -> Any:
    """Returns a contiguous array or tensor: float32 for floats up to that width, else float64."""
    if isinstance(rewards, torch.Tensor):
        is_single = rewards.is_floating_point() and rewards.itemsize <= 4
        return (
            rewards.detach()
            .resolve_neg()
            .to(torch.float32 if is_single else torch.float64)
            .contiguous()
        )
    rewards = calls.as_array("rewards", rewards)
    if rewards.dtype.kind not in "biuf":
        raise TypeError(f"rewards must be numbers, not {rewards.dtype}")
    is_single = rewards.dtype.kind == "f" and rewards.itemsize <= 4
    return np.asarray(rewards, np.float32 if is_single else np.float64, order="C")


@lru_cache(maxsize=256)
def _folder(kernels: Any, step: tuple[Node, ...], dtype: str) -> Kernel:
    return Kernel(partial(kernels.folder, step, dtype), partial(reference.fold_episodes, step))


@lru_cache
def _shifter(kernels: Any, dtype: str) -> Kernel:
    return Kernel(partial(kernels.shifter, dtype), reference.shift_episodes)


class Ragged:
    """Episodes of different lengths, end to end in one array or tensor.

    Whatever has one number for each episode, such as `lengths`, is a NumPy array.
    """

    def __init__(self, rewards: Any, lengths: ArrayLike) -> None:
        self.rewards, self.lengths = _floats(rewards), _on_host(lengths)
        if self.rewards.ndim != 1 or self.lengths.ndim != 1:
            shapes = f"{list(self.rewards.shape)} and {list(self.lengths.shape)}"
            raise ValueError(f"rewards and lengths must have one axis each, not {shapes}")
        if len(self.lengths) and (self.lengths.dtype.kind not in "iu" or self.lengths.min() < 1):
            raise ValueError("lengths must be whole numbers, and each episode needs a reward")
        self._edges = np.zeros(len(self.lengths) + 1, np.int64)
        np.cumsum(self.lengths, dtype=np.int64, out=self._edges[1:])
        if self._edges[-1] != len(self.rewards) or self.lengths.max(initial=0) > len(self.rewards):
            raise ValueError(
                f"lengths add up to {sum(self.lengths.tolist()):,}, but there are "
                f"{len(self.rewards):,} rewards"
            )
        self._dtype = f"float{8 * self.rewards.itemsize}"
        self._device = torch.device(getattr(self.rewards, "device", "cpu"))
        self._backend = calls.backend_for(self._device, torch.get_num_threads())
        self._kernels: Any = on_gpu if isinstance(self._backend, Gpu) else on_cpu

    @classmethod
    def of(cls, episodes: Iterable[Any]) -> "Ragged":
        """Returns the concatenation of episodes, each given as a sequence of rewards."""
        arrays = [_on_host(_floats(each)) for each in episodes]
        for index, each in enumerate(arrays):
            if each.ndim != 1 or not len(each):
                raise ValueError(
                    f"episode {index} must be a sequence of one or more rewards, not of shape "
                    f"{list(each.shape)}; one flat array needs lengths beside it"
                )
        return cls(np.concatenate(arrays) if arrays else [], [len(each) for each in arrays])

    def split(self, flat: Array) -> list[Array]:
        """Returns a view of `flat` for each episode."""
        return [flat[start:end] for start, end in pairwise(self._edges.tolist())]

    def _on_device(self, array: Array) -> Any:
        return torch.from_numpy(array).to(self._device) if self._kernels is on_gpu else array

    def statistics(self, objective: Aggregator, terminated: ArrayLike = True) -> Array:
        """Returns each episode's statistics, [episodes, K] in float64."""
        ends, fold = _on_host(terminated), objective.fold
        if ends.shape not in ((), self.lengths.shape):
            raise ValueError(
                f"terminated must be one flag, or {len(self.lengths)}, not {ends.shape}"
            )
        table = np.empty((len(self.lengths), objective.size))
        for column, each in zip(table.T, fold.statistics, strict=True):
            column[:] = np.where(ends, each.init, each.empty)
        if not table.size:
            return table
        kernel = _folder(self._kernels, fold.stepped(states(objective.size)), self._dtype)
        kernel.run(
            self._backend,
            self.rewards,
            self._on_device(self._edges),
            filled := self._on_device(table),
        )
        return _on_host(filled)

    def values(self, objective: Aggregator, terminated: ArrayLike = True) -> list[Array]:
        """Returns the episodes' float64 values: one array, or one for each part of a stack."""
        found = objective.fold.post_function(*self.statistics(objective, terminated).T)
        return [each + np.zeros(len(self.lengths)) for each in found]

    def shifted(self, amounts: Array) -> Any:
        """Returns the rewards, with `amounts[e]` added to each reward of episode e."""
        if self._device.type != "cpu" or len(self.rewards) < recycling.FEWEST_ELEMENTS:
            out = (np if type(self.rewards) is np.ndarray else torch).empty_like(self.rewards)
        else:
            out = self.like_rewards(recycling.empty((len(self.rewards),), self._dtype))
        if len(out):
            given = map(self._on_device, (self._edges, np.ascontiguousarray(amounts, np.float64)))
            _shifter(self._kernels, self._dtype).run(self._backend, self.rewards, *given, out)
        return out

    def like_rewards(self, array: Array) -> Any:
        """Returns the array in the rewards' type, and on their device."""
        array = array.astype(self._dtype, copy=False)
        return (
            array if type(self.rewards) is np.ndarray else torch.from_numpy(array).to(self._device)
        )


def episode_returns(
    objective: Aggregator | str, rewards: Any, lengths: Any, *, terminated: Any = True
) -> Any:
    """Returns the objective's value on each episode, [episodes]. A stack adds an axis.

    Args:
        rewards: [sum of lengths], the episodes end to end: NumPy, or torch on any device.
        terminated: False for an episode that was cut short, which gets no terminal value.
    """
    episodes = Ragged(rewards, lengths)
    values = episodes.values(as_objective(objective), terminated)
    return episodes.like_rewards(values[0] if len(values) == 1 else np.stack(values, axis=1))
