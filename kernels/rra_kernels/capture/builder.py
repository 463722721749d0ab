"""Builds loops from tensors. A view becomes an offset and strides, and so costs nothing."""

from collections.abc import Iterable

import torch
from torch import Tensor, UntypedStorage

from rra_kernels.capture.loops import ITEM_SIZES, Access, Loop, Step, cast, typed
from rra_kernels.capture.recording import NotStatic
from rra_kernels.graph import Node

_PLAIN = Tensor, torch.nn.Parameter


class Unsupported(Exception):
    """No loop can do this call of an operation, so it is left to torch."""


def dtype_of(tensor: Tensor) -> str:
    """Returns the name of the tensor's type, which must be one that loops can work on."""
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in ITEM_SIZES or not tensor.is_cpu or tensor.is_neg():
        raise Unsupported
    return name


class Buffers:
    """Numbers each storage, and holds on to it so that no other takes its address."""

    def __init__(self) -> None:
        self.storages: list[UntypedStorage] = []
        self.temporary: set[int] = set()
        """The buffers that only loops touch, which may be moved or optimised away."""
        self.immovable: set[int] = set()
        """The buffers that no one else holds as a tensor, so that their addresses never change."""
        self._intermediate: set[int] = set()
        self._numbers: dict[int, int] = {}

    def number(self, tensor: Tensor) -> int:
        """Returns the number of the buffer that holds the tensor."""
        if tensor.layout != torch.strided or not tensor.is_cpu or type(tensor) not in _PLAIN:
            raise NotStatic("a tensor that is not plain memory")
        storage = tensor.untyped_storage()
        number = self._numbers.setdefault(storage.data_ptr(), len(self.storages))
        if number == len(self.storages):
            self.storages.append(storage)
        return number

    def add_intermediate(self, tensor: Tensor) -> Tensor:
        """Notes that the recorded function has allocated the tensor, and returns it."""
        self._intermediate.add(self.number(tensor))
        self.temporary.add(self.number(tensor))
        return tensor

    def is_intermediate(self, tensor: Tensor) -> bool:
        return self.number(tensor) in self._intermediate

    def note_immovable(self, tensors: Iterable[Tensor]) -> None:
        self.immovable.update(map(self.number, tensors))

    def pin(self, tensors: Iterable[Tensor]) -> None:
        """Keeps the tensors where they are, since something other than a loop uses them."""
        self.temporary -= set(map(self.number, tensors))


class LoopBuilder:
    """Builds the loop over the elements of `target`, and appends it to `steps`.

    Axes of one element are dropped and the rest put in memory's order, so that loops over the same
    elements look the same.
    """

    def __init__(self, buffers: Buffers, steps: list[Step], target: Tensor) -> None:
        self._buffers, self._steps, self._target = buffers, steps, target
        self.dtype = dtype_of(target)
        axes = [axis for axis, size in enumerate(target.shape) if size > 1]
        self._axes = sorted(axes, key=target.stride().__getitem__, reverse=True)

    def load(self, tensor: Tensor, *offset: Node, reduced: bool = False) -> Node:
        """Returns a load of the tensor, broadcast to the target, plus any `offset` in elements.

        If `reduced`, the tensor has a further, last axis, which is the reduction's.
        """
        along = tensor.stride(-1) * (tensor.shape[-1] > 1) if reduced else 0
        shape = (*self._target.shape, *tensor.shape[-1:] * reduced)
        strides = tensor.expand(shape).stride()
        place = self._buffers.number(tensor), int(tensor.storage_offset())
        access = Access(dtype_of(tensor), *place, (*(strides[x] for x in self._axes), along))
        return Node("load", offset, access)

    def offset(self, index: Tensor, table: Tensor, axis: int) -> Node:
        """Returns the offset in elements of `index` along the axis, clamped to the table."""
        size = table.shape[axis]
        zero, count, last, stride = (
            typed("constant", "int64", number=x) for x in (0, size, size - 1, table.stride(axis))
        )
        given = self.load(index)
        from_end = typed("add", "int64", given, count)
        position = typed("where", "int64", typed("lt", "bool", given, zero), from_end, given)
        position = typed("minimum", "int64", typed("maximum", "int64", position, zero), last)
        return typed("mul", "int64", position, stride)

    def row(self, table: Tensor, index: Tensor) -> Node:
        """Returns a load of `table[index]`."""
        return self.load(table[0], self.offset(index[(..., *[None] * (table.ndim - 1))], table, 0))

    def store(self, value: Node, place: Node | None = None) -> None:
        """Ends the loop with a store of `value` to the target, or to what `place` loads."""
        shape = tuple(self._target.shape[axis] for axis in self._axes)
        self._steps.append(Loop(shape, {place or self.load(self._target): cast(value, self.dtype)}))
