"""A recording's intermediate representation: loops over strided memory, and Python calls."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rra_kernels.graph import Node, ordered

ITEM_SIZES = {"bool": 1, "float32": 4, "float64": 8, "int64": 8}
REDUCTIONS = {"sum": "add", "amax": "maximum", "amin": "minimum"}
"""The binary operation of each reduction."""


class Typed(NamedTuple):
    """The label of any node but a load."""

    dtype: str
    number: float = 0
    """A constant's value, or a reduction's length."""


class Access(NamedTuple):
    """The label of a load. If the load has an argument, that is added to the offset."""

    dtype: str
    buffer: int
    offset: int
    strides: tuple[int, ...]
    """The stride in elements along each of the loop's axes, and last along the reduction."""


@dataclass
class Loop:
    """A loop nest that, at each index of `shape`, computes some values and then stores them.

    `stores` maps each destination, written as the load that would read it, to its value. Together
    the values hold at most one reduction.
    """

    shape: tuple[int, ...]
    stores: dict[Node, Node]

    @property
    def nodes(self) -> list[Node]:
        return ordered([*self.stores, *self.stores.values()])

    @property
    def reduction(self) -> Node | None:
        return next((node for node in self.nodes if node.op in REDUCTIONS), None)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, followed by the reduction's length, which is 1 if there is none."""
        reduction = self.reduction
        return (*self.shape, int(reduction.label.number) if reduction else 1)

    @property
    def loads(self) -> list[Node]:
        indices = [index for place in self.stores for index in place.args]
        return loads_in([*indices, *self.stores.values()])


Step = Loop | Callable[[], Any]


def loads_in(roots: Iterable[Node]) -> list[Node]:
    return [node for node in ordered(roots) if node.op == "load"]


def typed(op: str, dtype: str, *args: Node, number: float = 0) -> Node:
    """Returns a node whose result has the type `dtype`."""
    return Node(op, args, Typed(dtype, number))


def cast(node: Node, dtype: str) -> Node:
    if node.label.dtype == dtype:
        return node
    if node.op == "constant":
        return typed("constant", dtype, number=node.label.number)
    return typed("cast", dtype, node)


def with_args(node: Node, args: list[Node]) -> Node:
    """Returns the node with other arguments, and the same operation and label."""
    return Node(node.op, tuple(args), node.label) if args else node


class Region(NamedTuple):
    """The memory that a load or a store may touch: every `step` bytes from `start` to `end`."""

    node: Node
    start: float
    end: float
    step: int

    @staticmethod
    def of(node: Node, sizes: tuple[int, ...]) -> "Region":
        if node.args:
            return Region(node, 0, math.inf, 1)
        dtype, _, offset, strides = node.label
        unit, span = (
            ITEM_SIZES[dtype],
            sum((n - 1) * x for n, x in zip(sizes, strides, strict=True)),
        )
        return Region(node, offset * unit, (offset + span + 1) * unit, math.gcd(*strides) * unit)

    def overlaps(self, other: "Region") -> bool:
        """Whether two regions of the same buffer may share a byte."""
        if self.end <= other.start or other.end <= self.start:
            return False
        step = math.gcd(self.step, other.step)
        alike = self.node.label.dtype == other.node.label.dtype
        return not (alike and step and (self.start - other.start) % step)  # two columns of a table
