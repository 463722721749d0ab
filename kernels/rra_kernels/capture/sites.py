"""From tensors to accesses. A view is only an offset and strides, so it leaves no trace."""

from collections.abc import Iterable

import torch
from torch import Tensor, UntypedStorage

from rra_kernels.capture.loops import ITEM_SIZES, Access, Loop, Step, cast, typed
from rra_kernels.capture.recording import NotStatic
from rra_kernels.graph import Node

_PLAIN = Tensor, torch.nn.Parameter


class Unsupported(Exception):
    """No loop can do this, so it is left to torch."""


def dtype_of(tensor: Tensor) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in ITEM_SIZES or not tensor.is_cpu or tensor.is_neg():
        raise Unsupported
    return name


class Buffers:
    """Numbers each storage, and holds on to it so that no other takes its address."""

    def __init__(self) -> None:
        self.storages: list[UntypedStorage] = []
        self.temporary: set[int] = set()
        """Those that only loops touch, and that may therefore live anywhere, or nowhere."""
        self._fresh: set[int] = set()
        self._numbers: dict[int, int] = {}

    def number(self, tensor: Tensor) -> int:
        if tensor.layout != torch.strided or not tensor.is_cpu or type(tensor) not in _PLAIN:
            raise NotStatic("a tensor that is not plain memory")
        storage = tensor.untyped_storage()
        number = self._numbers.setdefault(storage.data_ptr(), len(self.storages))
        if number == len(self.storages):
            self.storages.append(storage)
        return number

    def fresh(self, tensor: Tensor) -> Tensor:
        self._fresh.add(self.number(tensor))
        self.temporary.add(self.number(tensor))
        return tensor

    def is_fresh(self, tensor: Tensor) -> bool:
        return self.number(tensor) in self._fresh

    def pin(self, tensors: Iterable[Tensor]) -> None:
        self.temporary -= set(map(self.number, tensors))


class Site:
    """The loop that fills `target`.

    Axes of one element are dropped and the rest put in memory's order, so that loops over the same
    elements look the same.
    """

    def __init__(self, buffers: Buffers, steps: list[Step], target: Tensor) -> None:
        self._buffers, self._steps, self._target = buffers, steps, target
        self.dtype = dtype_of(target)
        axes = [axis for axis, size in enumerate(target.shape) if size > 1]
        self._axes = sorted(axes, key=target.stride().__getitem__, reverse=True)

    def load(self, tensor: Tensor, *offset: Node, reduced: bool = False) -> Node:
        """It is broadcast to the target. If `reduced`, it has the reduction as a last axis."""
        along = tensor.stride(-1) * (tensor.shape[-1] > 1) if reduced else 0
        shape = (*self._target.shape, *tensor.shape[-1:] * reduced)
        strides = tensor.expand(shape).stride()
        place = self._buffers.number(tensor), int(tensor.storage_offset())
        access = Access(dtype_of(tensor), *place, (*(strides[x] for x in self._axes), along))
        return Node("load", offset, access)

    def row(self, table: Tensor, index: Tensor) -> Node:
        """`table[index]`. No index, however wrong, reaches outside the table."""
        zero, count, last, stride = (
            typed("constant", "int64", number=x)
            for x in (0, len(table), len(table) - 1, table.stride(0))
        )
        given = self.load(index[(..., *[None] * (table.ndim - 1))])
        from_end = typed("add", "int64", given, count)
        row = typed("where", "int64", typed("lt", "bool", given, zero), from_end, given)
        row = typed("minimum", "int64", typed("maximum", "int64", row, zero), last)
        return self.load(table[0], typed("mul", "int64", row, stride))

    def store(self, value: Node, place: Node | None = None) -> None:
        shape = tuple(self._target.shape[axis] for axis in self._axes)
        self._steps.append(Loop(shape, {place or self.load(self._target): cast(value, self.dtype)}))
