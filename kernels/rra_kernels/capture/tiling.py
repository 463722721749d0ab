"""Register tiling: chooses which axis of a loop to vectorise, and which to unroll."""

import math
from typing import NamedTuple

from rra_kernels.capture.loops import Loop, loads_in, with_args
from rra_kernels.graph import Node, ordered, reduce
from rra_kernels.simd.elementary import ELEMENTARY
from rra_kernels.simd.memory import WIDEST_STRIDE

_CYCLES_OF_ELEMENTARY = 15  # exp, log or tanh
_CYCLES_TO_REDUCE_LANES = 8


class Registers(NamedTuple):
    """A CPU's vector registers: how many float32 each holds, and how many there are."""

    lanes: int
    number: int


class Tile(NamedTuple):
    """What one iteration computes: `rows` vectors of `lanes` elements, which LLVM may split."""

    vector_axis: int
    """The axis that a vector lies along. The one after the loop's own is the reduction."""
    lanes: int
    row_axis: int | None = None
    """The axis that is unrolled `rows` times."""
    rows: int = 1


def collapsed(loop: Loop) -> Loop:
    """Returns the loop with neighbouring axes merged, where every access's strides allow it."""
    accesses = [node.label for node in loop.nodes if node.op == "load"]
    shape, kept = list(loop.shape), [len(loop.shape)]
    for axis in reversed(range(len(shape))):
        inner = kept[0]
        if kept[1:] and all(x.strides[axis] == x.strides[inner] * shape[inner] for x in accesses):
            shape[inner] *= shape[axis]
        else:
            kept.insert(0, axis)
    if len(kept) > len(shape):
        return loop

    def restride(node: Node, args: list[Node]) -> Node:
        if node.op != "load":
            return with_args(node, args)
        strides = tuple(node.label.strides[axis] for axis in kept)
        return Node("load", tuple(args), node.label._replace(strides=strides))

    nodes, count = reduce([*loop.stores, *loop.stores.values()], restride), len(loop.stores)
    stores = dict(zip(nodes[:count], nodes[count:], strict=True))
    return Loop(tuple(shape[axis] for axis in kept[:-1]), stores)


def varies(node: Node, axis: int) -> bool:
    """Whether the node's value can change along the axis."""
    return any(load.label.strides[axis] for load in loads_in([node]))


def _cost(nodes: list[Node], axis: int, lanes: int) -> float:
    """Estimates the cycles that the nodes take on one vector along the axis."""
    cost = sum(_CYCLES_OF_ELEMENTARY if node.op in ELEMENTARY else 0.5 for node in nodes)
    for node in (x for x in nodes if x.op == "load" and lanes > 1):
        stride = node.label.strides[axis]
        if stride > WIDEST_STRIDE or any(varies(index, axis) for index in node.args):
            cost += 3 * lanes
        elif stride > 1:
            cost += 2 * stride
    return cost


def tile_for(loop: Loop, registers: Registers) -> tuple[Tile, float]:
    """Returns the loop's tile, and an estimate of the cycles that the whole loop then takes."""
    sizes, reduction, last = loop.sizes, loop.reduction, len(loop.shape)
    inner = ordered([reduction]) if reduction else []
    outer = [node for node in loop.nodes if node not in set(inner)] if inner else loop.nodes

    def cycles(axis: int) -> float:
        lanes, elements = min(sizes[axis], registers.lanes), math.prod(loop.shape)
        vectors = -(-sizes[axis] // lanes)
        if axis == last:
            each = vectors * _cost(inner, axis, lanes) + _CYCLES_TO_REDUCE_LANES * (lanes > 1)
            return elements * (each + _cost(outer, axis, 1))
        each = sizes[-1] * _cost(inner, axis, lanes) + _cost(outer, axis, lanes)
        return elements / sizes[axis] * vectors * each

    if not reduction and last > 1 and min(sizes[-3:-1]) >= registers.lanes:
        strides = [node.label.strides[-3:-1] for node in loop.loads]
        if any(row == 1 and lane > WIDEST_STRIDE for row, lane in strides):  # a transposition
            return Tile(last - 1, registers.lanes, last - 2, registers.lanes), math.prod(sizes) / 4
    vector_axis = min(reversed(range(last + 1)), key=cycles)
    if not reduction:
        return Tile(vector_axis, registers.lanes), cycles(vector_axis)

    # Many sums at once hide the latency of each. In a product, they also share their loads.
    vectors = registers.number // 8
    row_axis = max(
        (x for x in range(last) if x != vector_axis), key=sizes.__getitem__, default=None
    )
    if vector_axis == last or row_axis is None or len(loads_in(inner)) < 2:
        return Tile(vector_axis, vectors * registers.lanes), cycles(vector_axis)
    vectors = min(vectors, -(-sizes[vector_axis] // registers.lanes))
    rows = min(registers.number * 3 // 4 // vectors, 8)
    return Tile(vector_axis, vectors * registers.lanes, row_axis, rows), cycles(vector_axis) / 4
