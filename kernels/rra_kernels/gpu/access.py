"""Writes the Triton source that loads and stores a tile, with every access coalesced.

A value is a flat block with an element for each thread, one block for each row of a segment. Where
neighbouring threads would touch memory far apart, several such blocks are interleaved into one that
is in the memory's order, and Triton moves the elements between threads.
"""

from collections.abc import Sequence

from rra_kernels.gpu.tiles import Tile, ceil_power_of_two
from rra_kernels.graph import Node
from rra_kernels.launch import ITEM_SIZES, Launch, Layout
from rra_kernels.scan import FIRST
from rra_kernels.source import Writer

_CASTS = {"flag": "({} != 0)", "column": "{}.to(tl.float64)"}
_NEVER = "tl.full([], 0, tl.int1)"
_MOST_INTERLEAVED = 8  # components: beyond, a thread's own fill a sector of 32 bytes


def _variable(node: Node, row: int) -> str:
    name, component = node.label
    return f"{name}_{component}_{row}"


def _joined(values: Sequence[str]) -> str:
    """Returns the block [threads, 2, 2, ...] whose columns, in order, are the values."""
    if len(values) == 1:
        return values[0]
    return f"tl.join({_joined(values[::2])}, {_joined(values[1::2])})"


def _strides(launch: Launch) -> dict[str, int]:
    return {
        f"{name}_{axis}": stride // ITEM_SIZES[layout.dtype]
        for name, layout in launch.inputs.items()
        if layout != Layout.contiguous(layout.dtype, launch.lanes, layout.components)
        for axis, stride in zip(("row", "lane", "component"), layout[2:], strict=True)
    }


def _span(launch: Launch, tile: Tile) -> int:
    """Returns a bound on the distance, in elements, between two of an array's within a tile."""
    spans = [tile.rows * x.row_stride + tile.lanes * x.lane_stride for x in launch.inputs.values()]
    components = max(map(len, launch.scan.outputs))
    return max(*spans, (tile.rows * launch.lanes + tile.lanes) * (components + 1))


class Access:
    """Writes lines that read the variables which the kernel's prologue sets."""

    def __init__(self, out: Writer, launch: Launch, tile: Tile) -> None:
        self._out, self._launch, self._tile = out, launch, tile
        self._threads = tile.segments * tile.lanes
        self._sign = "-" if launch.scan.reverse else "+"
        self._widen = ".to(tl.int64)" * (_span(launch, tile) >= 2**31)
        self._loads = {name: nodes for name, nodes in launch.loads().items() if nodes}
        self.strides = _strides(launch)
        """The strides, in elements, of the inputs that are not contiguous, by parameter."""

    def _locate(self, block: str, top: str, rows: int = 1, components: int = 1) -> None:
        """Sets where each element lies, in a block of `rows` rows of each segment from step `top`.

        The block is in the memory's order, and its name begins each variable. `down` and `across`
        count from the row `corner` and the first lane. `left` is how many steps remain.
        """
        out, tile, index = self._out, self._tile, f"{block}_index"
        out.line(f"{index} = tl.arange(0, {self._threads * rows * components}){self._widen}")
        out.line(f"{block}_across = {index} // {components} % {tile.lanes}")
        out.line(f"{block}_down = {index} // {components * tile.lanes} * {tile.depth // rows}")
        out.line(f"height = tl.minimum(end - ({top}), {tile.rows}).to(tl.int32)")
        out.line(f"{block}_left = tl.where({block}_across < width, height - {block}_down, 0)")
        out.line(f"corner = rows - 1 - ({top})" if self._launch.scan.reverse else f"corner = {top}")

    def _point(self, array: str, block: str, size: int, row: int) -> None:
        """Points `{array}_at` to the first component of each element. Rows come in order."""
        factor = f"tl.full([], {size}, tl.int64)" if self._widen else size
        per_row, per_lane = f"lanes * {factor}", str(size)
        if f"{array}_row" in self.strides:
            per_row, per_lane = f"{array}_row", f"{array}_lane"
        if row:  # a running pointer takes fewer registers than an offset for each row
            self._out.line(f"{array}_at {self._sign}= {per_row}")
            return
        corner = f"corner * ({per_row}) + first_lane * {per_lane}"
        within = f"{block}_across * {per_lane} {self._sign} {block}_down * ({per_row})"
        self._out.line(f"{array}_at = {array} + ({corner}) + ({within})")

    def load(self, top: str, prefix: str = "") -> list[str]:
        """Loads the inputs of the tile at step `top`. Returns their variables, less the prefix."""
        depth, loaded = self._tile.depth, []
        together = depth if self._tile.is_narrow else 1
        self._locate("input", top, together)
        for name, nodes in self._loads.items():
            for row in range(depth // together):
                self._point(name, "input", self._launch.inputs[name].components, row)
                for node in nodes:
                    component = node.label[1]
                    if f"{name}_component" in self.strides:
                        component = f"tl.full([], {component}, tl.int64) * {name}_component"
                    loaded.append(_variable(node, row))
                    value = f"tl.load({name}_at + {component}, input_left > {row})"
                    self._out.line(f"{prefix}{loaded[-1]} = {value}")
        return loaded

    def rows(self) -> list[dict[Node, str]]:
        """Returns, for each row of a segment, the expression of each leaf that `load` has read."""
        segments, depth, lanes, *_ = self._tile
        rows = [{FIRST: _NEVER if row else "(top + segment == 0)"} for row in range(depth)]
        for nodes in self._loads.values():
            for node in nodes:
                variables = [_variable(node, row) for row in range(depth)]
                if self._tile.is_narrow:
                    block = f"{variables[0]}.reshape({segments}, {depth}, {lanes}).permute(0, 2, 1)"
                    shape = self._threads, *[2] * (depth.bit_length() - 1)
                    self._split(f"{block}.reshape{shape}", variables)
                # Convert where a value is used, so that no load waits for the one before it.
                for names, variable in zip(rows, variables, strict=True):
                    names[node] = _CASTS[node.op].format(variable)
        return rows

    def _split(self, block: str, variables: Sequence[str]) -> None:
        """Undoes `_joined`: assigns each column of the block to its variable."""
        if len(variables) > 1:
            self._out.line(f"{variables[0]}, {variables[1]} = {block}.split()")
            self._split(variables[0], variables[::2])
            self._split(variables[1], variables[1::2])

    def store(self, output: str, row: int, values: Sequence[str]) -> None:
        """Stores the components of an output, for one row of each segment. Rows come in order."""
        out, tile, size = self._out, self._tile, len(values)
        if self._launch.last_only:
            self.store_last(output, values, f"top + segment + {row} == end - 1")
            return
        spread = [f"tl.broadcast_to({x}, lane.shape).to({output}.dtype.element_ty)" for x in values]
        values = out.assign(f"{output}_{row}_", spread)
        if size <= _MOST_INTERLEAVED and tile.is_narrow:
            if row == tile.depth - 1:
                self._store_interleaved(output, size, range(tile.depth))
        elif 1 < size <= _MOST_INTERLEAVED:
            self._store_interleaved(output, size, range(row, row + 1))
        else:
            if not row:
                self._locate(output, "top")
            self._point(output, output, size, row)
            for index, value in enumerate(values):
                out.line(f"tl.store({output}_at + {index}, {value}, {output}_left > {row})")

    def _store_interleaved(self, output: str, size: int, rows: range) -> None:
        out, tile, padded = self._out, self._tile, ceil_power_of_two(size)
        component = f"{output}_index % {padded}"
        if not rows[0]:
            self._locate(output, "top", len(rows), padded)
            out.line(f"{output}_left = tl.where({component} < {size}, {output}_left, 0)")
        self._point(output, output, size, rows[0])
        if not rows[0]:
            out.line(f"{output}_at += {component}")
        columns = [f"{output}_{row}_{min(k, size - 1)}" for row in rows for k in range(padded)]
        shape = tile.segments, tile.lanes, len(rows), padded
        block = f"{_joined(columns)}.reshape{shape}.permute(0, 2, 1, 3)"
        out.line(f"block = {block}.reshape({output}_at.shape)")
        out.line(f"tl.store({output}_at, block, {output}_left > {rows[0]})")

    def store_last(self, output: str, values: Sequence[str], condition: str) -> None:
        """Stores the components of an output in the chunk's row, from the threads that qualify."""
        for index, value in enumerate(values):
            place = f"{output} + (chunk * lanes + lane) * {len(values)} + {index}"
            self._out.line(f"tl.store({place}, {value}, (lane < lanes) & ({condition}))")
