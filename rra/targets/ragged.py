"""Whole episodes of different lengths, given end to end as one array and their lengths."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rra.algebra import Aggregator, as_objective
from rra.algebra.fold import Fold
from rra.algebra.quantities import (
    REWARD_ONLY,
    as_array,
    bound_to_columns,
    column_names,
    columns,
    common_length,
    label,
    vector_advice,
)
from rra.targets import calls
from rra_kernels import reference
from rra_kernels.cpu import ragged as on_cpu
from rra_kernels.cpu import recycling
from rra_kernels.fallback import Kernel
from rra_kernels.gpu import ragged as on_gpu
from rra_kernels.gpu.backend import Gpu
from rra_kernels.scan import states

Array = NDArray[Any]


def _on_host(values: Any) -> Array:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _floats(name: str, values: Any) -> Any:
    """Returns a contiguous array or tensor: float32 for floats up to that width, else float64."""
    if isinstance(values, torch.Tensor):
        is_single = values.is_floating_point() and values.itemsize <= 4
        dtype = torch.float32 if is_single else torch.float64
        return values.detach().resolve_neg().to(dtype).contiguous()
    values = as_array(label(name), values)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{label(name)} must be numbers, not {values.dtype}")
    is_single = values.dtype.kind == "f" and values.itemsize <= 4
    return np.asarray(values, np.float32 if is_single else np.float64, order="C")


def _joined(name: str, episodes: Iterable[Any]) -> tuple[Array, list[int]]:
    """Returns one quantity's episodes end to end, and their lengths."""
    arrays = [x if type(x) is np.ndarray else _on_host(_floats(name, x)) for x in episodes]
    for index, each in enumerate(arrays):
        if each.ndim != 1 or not len(each):
            advice = "One flat array needs lengths beside it"
            raise ValueError(
                f"episode {index} must be a sequence of one or more {label(name)}, not of shape "
                f"{list(each.shape)}. {vector_advice(name) if each.ndim == 2 else advice}"
            )
    return np.concatenate(arrays or [np.zeros(0)]), list(map(len, arrays))


def _type_name(values: Any) -> str:
    return f"float{8 * values.itemsize}"


@lru_cache(maxsize=256)
def _folder(kernels: Any, fold: Fold, names: tuple[str, ...], dtypes: tuple[str, ...]) -> Kernel:
    step = bound_to_columns(fold.stepped(states(len(fold.statistics))), names)
    types = dict(zip(column_names(len(names)), dtypes, strict=True))
    plain = partial(reference.fold_episodes, step, list(types))
    return Kernel(partial(kernels.folder, step, types), plain)


@lru_cache
def _shifter(kernels: Any, dtype: str) -> Kernel:
    return Kernel(partial(kernels.shifter, dtype), reference.shift_episodes)


class Ragged:
    """Episodes of different lengths, end to end in one array or tensor for each quantity.

    Whatever has one number for each episode, such as `lengths`, is a NumPy array.

    Args:
        quantities: The rewards [steps], or a mapping in which the names are found.
        lengths: Each episode's number of steps, or None if all the steps are one episode.
        names: The quantities to hold.
    """

    def __init__(
        self, quantities: Any, lengths: ArrayLike | None, names: Sequence[str] = REWARD_ONLY
    ) -> None:
        found = zip(names, columns(names, quantities), strict=True)
        self.columns = {name: _floats(name, values) for name, values in found}
        """The values [steps] of each quantity."""
        self._first = first = self.columns[names[0]]
        self._device = torch.device(getattr(first, "device", "cpu"))
        self.lengths = _on_host(first.shape[:1] if lengths is None else lengths)
        for name, values in self.columns.items():
            if values.ndim != 1 or self.lengths.ndim != 1:
                shapes = f"{list(values.shape)} and {list(self.lengths.shape)}"
                advice = f". {vector_advice(name)}" if values.ndim == 2 else ""
                raise ValueError(
                    f"{label(name)} and lengths must have one axis each, not {shapes}{advice}"
                )
            if (device := torch.device(getattr(values, "device", "cpu"))) != self._device:
                raise ValueError(f"{name} is on {device}, but {names[0]} on {self._device}")
        if len(self.lengths) and (self.lengths.dtype.kind not in "iu" or self.lengths.min() < 1):
            raise ValueError("lengths must be whole numbers, and each episode needs a reward")
        self._edges = np.zeros(len(self.lengths) + 1, np.int64)
        np.cumsum(self.lengths, dtype=np.int64, out=self._edges[1:])
        steps = common_length(self.columns)
        if self._edges[-1] != steps or self.lengths.max(initial=0) > steps:
            raise ValueError(
                f"lengths add up to {sum(self.lengths.tolist()):,}, but there are {steps:,} steps"
            )
        self._backend = calls.backend_for(self._device, torch.get_num_threads())
        self._kernels: Any = on_gpu if isinstance(self._backend, Gpu) else on_cpu

    @classmethod
    def of(cls, episodes: Iterable[Any], names: Sequence[str] = REWARD_ONLY) -> "Ragged":
        """Returns the concatenation of episodes, each given as the constructor's `quantities`."""
        rows = [columns(names, each) for each in episodes]
        joined = [_joined(name, (row[i] for row in rows)) for i, name in enumerate(names)]
        arrays, lengths = zip(*joined, strict=True)
        if any(each != lengths[0] for each in lengths[1:]):
            for row in rows:
                common_length(dict(zip(names, row, strict=True)))  # raises, with the names
        return cls(dict(zip(names, arrays, strict=True)), lengths[0], names)

    @property
    def rewards(self) -> Any:
        """The values [steps] of the quantity "reward"."""
        return columns(REWARD_ONLY, self.columns)[0]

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
        names = fold.reads or tuple(self.columns)[:1]  # any column will do for a count
        arrays = columns(names, self.columns)
        table = np.empty((len(self.lengths), objective.size))
        for column, each in zip(table.T, fold.statistics, strict=True):
            column[:] = np.where(ends, each.init, each.empty)
        if not table.size:
            return table
        kernel = _folder(self._kernels, fold, names, tuple(map(_type_name, arrays)))
        edges, filled = self._on_device(self._edges), self._on_device(table)
        kernel.run(self._backend, arrays, edges, filled)
        return _on_host(filled)

    def values(self, objective: Aggregator, terminated: ArrayLike = True) -> list[Array]:
        """Returns the episodes' float64 values: one array, or one for each part of a stack."""
        found = objective.fold.post_function(*self.statistics(objective, terminated).T)
        return [each + np.zeros(len(self.lengths)) for each in found]

    def shifted(self, amounts: Array) -> Any:
        """Returns the rewards, with `amounts[e]` added to each reward of episode e."""
        rewards = self.rewards
        is_numpy, dtype = type(rewards) is np.ndarray, _type_name(rewards)
        if self._device.type != "cpu" or len(rewards) < recycling.FEWEST_ELEMENTS:
            out = (np if is_numpy else torch).empty_like(rewards)
        else:
            out = recycling.empty((len(rewards),), dtype)
            out = out if is_numpy else torch.from_numpy(out)
        if len(out):
            given = map(self._on_device, (self._edges, np.ascontiguousarray(amounts, np.float64)))
            _shifter(self._kernels, dtype).run(self._backend, rewards, *given, out)
        return out

    def like_quantities(self, array: Array) -> Any:
        """Returns the array in the quantities' widest type, and on their device."""
        array = array.astype(max(map(_type_name, self.columns.values())), copy=False)
        is_numpy = type(self._first) is np.ndarray
        return array if is_numpy else torch.from_numpy(array).to(self._device)


def episode_returns(
    objective: Aggregator | str, rewards: Any, lengths: Any, *, terminated: Any = True
) -> Any:
    """Returns the objective's value on each episode, [episodes]. A stack adds an axis.

    Args:
        rewards: [sum of lengths], the episodes end to end: NumPy, or torch on any device. Or a
            mapping from the objective's inputs to such arrays.
        terminated: False for an episode that was cut short, which gets no terminal value.
    """
    objective = as_objective(objective)
    episodes = Ragged(rewards, lengths, objective.inputs)
    values = episodes.values(objective, terminated)
    return episodes.like_quantities(values[0] if len(values) == 1 else np.stack(values, axis=1))
