"""Prints a tiled loop as an LLVM function."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rra_kernels.capture.loops import REDUCTIONS, Loop
from rra_kernels.capture.tiling import Tile, varies
from rra_kernels.graph import Node, ordered
from rra_kernels.simd import memory
from rra_kernels.simd.emitter import Emitter, Integer, Vector, constant

_IDENTITIES = {"add": 0, "maximum": -math.inf, "minimum": math.inf}


class _Position(NamedTuple):
    """Where a tile begins along an axis, and how far it reaches."""

    start: Integer
    extent: int


class LoopNest:
    """A loop's `text`: a function of (part, parts, *pointers) that does one thread's part of it."""

    def __init__(self, loop: Loop, tile: Tile) -> None:
        self._loop, self._tile, self._code = loop, tile, Emitter()
        self._sizes, self._reduction = loop.sizes, loop.reduction
        self._steps = [1] * len(self._sizes)
        self._steps[tile.vector_axis] = tile.lanes
        if tile.row_axis is not None:
            self._steps[tile.row_axis] = tile.rows
        axes = list(range(len(loop.shape)))
        self._parallel_axis = max(
            axes, key=lambda x: self._sizes[x] // self._steps[x], default=None
        )
        if (
            self._reduction and tile.row_axis is not None
        ):  # a panel of one factor stays in the cache
            axes.sort(key=lambda axis: axis == tile.row_axis)

        self.starts: dict[tuple[int, str], int] = {}
        """For each buffer and type, the offset in elements at which its pointer is passed."""
        for access in (node.label for node in loop.nodes if node.op == "load"):
            self.starts.setdefault((access.buffer, access.dtype), access.offset)
        self._names = {key: f"%p{index}" for index, key in enumerate(self.starts)}
        self._loops(axes, {})
        parameters = ", ".join(
            ["i64 %part", "i64 %parts", *map("ptr {}".format, self._names.values())]
        )
        self.text = "\n".join([f"({parameters}) noinline {{", *self._code.lines, "ret void", "}"])

    def _loops(self, axes: Sequence[int], at: dict[int, _Position]) -> None:
        """Prints a loop over the whole tiles of each axis, and then the remainder."""
        if not axes:
            self._body(at)
            return
        code, (axis, *inner) = self._code, axes
        step = self._steps[axis]
        tiles, rest = divmod(self._sizes[axis], step)
        bounds: list[Integer] = [0, tiles * step]
        if axis == self._parallel_axis:
            parts = "%part", code.emit("add i64 %part, 1")
            shares = (
                code.emit(f"udiv i64 {code.emit(f'mul i64 {x}, {tiles}')}, %parts") for x in parts
            )
            bounds = [code.emit(f"mul i64 {x}, {step}") for x in shares]
        if tiles:
            with code.loop(bounds[0], bounds[1], step, []) as index:
                self._loops(inner, at | {axis: _Position(index, step)})
        if rest:  # once, in the first part
            with code.loop("%part" if axis == self._parallel_axis else 0, 1, 1, []):
                self._loops(inner, at | {axis: _Position(tiles * step, rest)})

    def _body(self, at: dict[int, _Position]) -> None:
        """Prints one tile: all its values, and then all its stores."""
        vector_axis, _, row_axis, _ = self._tile
        rows = range(1 if row_axis is None else at[row_axis].extent)
        lanes = at[vector_axis].extent if vector_axis in at else 1
        known: list[dict[Node, Vector]] = [{} for _ in rows]
        if self._reduction:
            known = [{self._reduction: x} for x in self._reduce(self._reduction, at, rows, lanes)]
        stores = []
        for row in rows:
            values = self._values(list(self._loop.stores.values()), at, row, lanes, known[row])
            for place, value in zip(self._loop.stores, values, strict=True):
                pointer, offsets = self._address(place, at, row, lanes, known[row])
                stores.append((pointer, value, place.label.strides[vector_axis], offsets))
        for each in stores:
            memory.store(self._code, *each)

    def _reduce(
        self, node: Node, at: dict[int, _Position], rows: range, lanes: int
    ) -> list[Vector]:
        """Prints the reduction's loop, and returns its result for each of the tile's rows."""
        code, op, dtype = self._code, REDUCTIONS[node.op], node.label.dtype
        axis = len(self._loop.shape)
        length, step = self._sizes[axis], self._steps[axis]

        def over(start: int, stop: int, step: int) -> list[Vector]:
            width = max(lanes, step)
            padded = 1 << (width - 1).bit_length()  # LLVM scalarises a phi of any other width
            totals = [constant(_IDENTITIES[op], dtype, padded) for _ in rows]
            with code.loop(start, stop, step, totals) as index:
                inside = at | {axis: _Position(index, step)}
                for row in rows:
                    (term,) = self._values(node.args, inside, row, width, {})
                    totals[row] = code.operate(op, totals[row], code.resize(term, padded))
            totals = [code.resize(x, width) for x in totals]
            return [code.reduce_lanes(op, x) for x in totals] if step > 1 else totals

        rest = length % step
        if not rest or rest == length:
            return over(0, length, rest or step)
        pairs = zip(over(0, length - rest, step), over(length - rest, length, rest), strict=True)
        return [code.operate(op, *pair) for pair in pairs]

    def _values(
        self,
        roots: Sequence[Node],
        at: dict[int, _Position],
        row: int,
        lanes: int,
        known: dict[Node, Vector],
    ) -> list[Vector]:
        """Returns each root's vector in one row of the tile, and adds to those `known`."""
        code = self._code
        for node in ordered(roots, lambda x: x in known or x.op == "load"):
            if node in known:
                continue
            if node.op == "load":
                known[node] = self._load(node, at, row, lanes, known)
            elif node.op == "constant":
                known[node] = constant(node.label.number, node.label.dtype, lanes)
            elif node.op == "cast":
                known[node] = code.cast(known[node.args[0]], node.label.dtype)
            else:
                known[node] = code.operate(node.op, *(known[x] for x in node.args))
        return [known[root] for root in roots]

    def _address(
        self, node: Node, at: dict[int, _Position], row: int, lanes: int, known: dict[Node, Vector]
    ) -> tuple[str, Vector | None]:
        """Returns an access's pointer, and an offset for each lane if its index differs by lane."""
        code, (dtype, buffer, offset, strides) = self._code, node.label
        pointer = self._names[buffer, dtype]
        for axis, (index, _) in at.items():
            if strides[axis]:
                pointer = memory.advance(
                    code, pointer, dtype, code.emit(f"mul nsw i64 {index}, {strides[axis]}")
                )
        offset += row * strides[self._tile.row_axis or 0] - self.starts[buffer, dtype]
        pointer = memory.advance(code, pointer, dtype, offset)
        if not node.args:
            return pointer, None
        (offsets,) = self._values(node.args, at, row, lanes, known)
        if lanes > 1 and varies(node.args[0], self._tile.vector_axis):
            return pointer, offsets
        return memory.advance(
            code, pointer, dtype, code.emit(f"extractelement {offsets}, i32 0")
        ), None

    def _load(
        self, node: Node, at: dict[int, _Position], row: int, lanes: int, known: dict[Node, Vector]
    ) -> Vector:
        code, (dtype, _, _, strides), (vector_axis, side, row_axis, _) = (
            self._code,
            node.label,
            self._tile,
        )
        pointer, offsets = self._address(node, at, row, lanes, known)
        square = (
            row_axis is not None and at[row_axis].extent == lanes == side and not self._reduction
        )
        if (
            square
            and not node.args
            and strides[row_axis or 0] == 1
            and strides[vector_axis] > memory.WIDEST_STRIDE
        ):
            corner, _ = self._address(node, at, 0, lanes, known)
            columns = (
                memory.advance(code, corner, dtype, lane * strides[vector_axis])
                for lane in range(side)
            )
            return code.transpose(*[memory.load(code, x, dtype, side, 1) for x in columns])[row]
        return memory.load(code, pointer, dtype, lanes, strides[vector_axis], offsets)
