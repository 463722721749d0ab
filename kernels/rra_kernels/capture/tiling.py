"""Chooses how a loop uses the vector registers."""

import math
from typing import NamedTuple

from rra_kernels.capture.loops import Loop, loads_in, with_args
from rra_kernels.graph import Node, ordered, reduce
from rra_kernels.simd.elementary import ELEMENTARY
from rra_kernels.simd.memory import WIDEST_STRIDE

_ELEMENTARY = 15  # cycles for exp, log or tanh
_HORIZONTAL = 8  # the cost of reducing a vector's lanes


class Registers(NamedTuple):
    lanes: int
    """Of float32."""
    number: int


class Tile(NamedTuple):
    """`rows` vectors of `lanes` elements. LLVM splits a vector that is wider than a register."""

    across: int
    """The axis along each vector: the last one is the reduction."""
    lanes: int
    down: int | None = None
    rows: int = 1


def collapsed(loop: Loop) -> Loop:
    """With each two axes that every access steps through evenly as one."""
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
    return any(load.label.strides[axis] for load in loads_in([node]))


def _cost(nodes: list[Node], axis: int, lanes: int) -> float:
    """Of these nodes on one vector, roughly in cycles."""
    cost = sum(_ELEMENTARY if node.op in ELEMENTARY else 0.5 for node in nodes)
    for node in (x for x in nodes if x.op == "load" and lanes > 1):
        stride = node.label.strides[axis]
        if stride > WIDEST_STRIDE or any(varies(index, axis) for index in node.args):
            cost += 3 * lanes
        elif stride > 1:
            cost += 2 * stride
    return cost


def tile_for(loop: Loop, registers: Registers) -> tuple[Tile, float]:
    """The tile, and roughly the cycles that the loop takes with it."""
    sizes, reduction, last = loop.sizes, loop.reduction, len(loop.shape)
    inner = ordered([reduction]) if reduction else []
    outer = [node for node in loop.nodes if node not in set(inner)] if inner else loop.nodes

    def cycles(axis: int) -> float:
        lanes, elements = min(sizes[axis], registers.lanes), math.prod(loop.shape)
        vectors = -(-sizes[axis] // lanes)
        if axis == last:
            each = vectors * _cost(inner, axis, lanes) + _HORIZONTAL * (lanes > 1)
            return elements * (each + _cost(outer, axis, 1))
        each = sizes[-1] * _cost(inner, axis, lanes) + _cost(outer, axis, lanes)
        return elements / sizes[axis] * vectors * each

    if not reduction and last > 1 and min(sizes[-3:-1]) >= registers.lanes:
        strides = [node.label.strides[-3:-1] for node in loop.loads]
        if any(down == 1 and across > WIDEST_STRIDE for down, across in strides):
            return Tile(last - 1, registers.lanes, last - 2, registers.lanes), math.prod(sizes) / 4
    across = min(reversed(range(last + 1)), key=cycles)
    if not reduction:
        return Tile(across, registers.lanes), cycles(across)

    # Many sums at once hide the latency of each. In a product, they also share their loads.
    vectors = registers.number // 8
    down = max((x for x in range(last) if x != across), key=sizes.__getitem__, default=None)
    if across == last or down is None or len(loads_in(inner)) < 2:
        return Tile(across, vectors * registers.lanes), cycles(across)
    vectors = min(vectors, -(-sizes[across] // registers.lanes))
    rows = min(registers.number * 3 // 4 // vectors, 8)
    return Tile(across, vectors * registers.lanes, down, rows), cycles(across) / 4
