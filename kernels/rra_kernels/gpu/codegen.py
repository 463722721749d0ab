"""Writes a launch's Triton source.

A program takes one chunk of rows for one block of lanes, a tile at a time. Each thread steps
through its segment of the tile. Where there are several segments, a parallel scan of their maps
first finds the state that enters each. Whatever the arrays' types, the arithmetic is float64.
"""

from rra_kernels.gpu.access import Access
from rra_kernels.gpu.tiles import Tile
from rra_kernels.graph import Node
from rra_kernels.launch import Launch, Parallel, placeholders
from rra_kernels.scan import states
from rra_kernels.source import Writer, named

_FUNCTIONS = {
    **{op: f"tl.{op}({{}})" for op in ("abs", "exp", "log", "sin", "cos", "floor", "where")},
    "sqrt": "tl.sqrt({})",  # rounded to nearest, for float64
}
# No float64 instruction for an extreme passes NaN through.
EXTREMES = [
    f"@triton.jit\ndef {name}(x, y):\n    return tl.where({choice})\n\n"
    for name, choice in {
        "maximum": "(x > y) | (x != x), x, y",
        "minimum": "(x < y) | (x != x), x, y",
        "clamp_min": "x < y, y, x",
        "clamp_max": "x > y, y, x",
    }.items()
]


def writer() -> Writer:
    """Returns a `Writer` that prints graphs in Triton's functions."""
    return Writer(lambda text: f"tl.full([], {text}, tl.float64)", _FUNCTIONS)


class Kernel:
    """The source of a launch, and the values of its constants and strides."""

    def __init__(self, launch: Launch, tile: Tile) -> None:
        self._launch, self._tile = launch, tile
        self._before = states(len(launch.scan.step))
        self._out = out = writer()
        self._access = Access(out, launch, tile)
        self.strides = self._access.strides
        self.pointers = [*launch.buffers, "constants"]
        self.sizes = {
            "rows": launch.rows,
            "lanes": launch.lanes,
            "steps": launch.steps,
            "chunk_rows": launch.chunk_rows,
            **self.strides,
        }
        parallel = launch.parallel if tile.segments > 1 else None
        if parallel:
            self._combine(parallel)
        out.line('@triton.jit(do_not_specialize=["rows", "steps", "chunk_rows"])')
        with out.block(f"def kernel({', '.join([*self.pointers, *self.sizes])})"):
            head = len(out.lines)
            self._prologue()
            if parallel and launch.last_only:
                self._reduce(parallel)
            else:
                self._scan(parallel)
        self.constants = out.constants
        out.lines[head:head] = [
            f"    c{index} = tl.load(constants + {index})" for index in range(len(out.constants))
        ]
        self.source = "\n".join([*EXTREMES, *out.lines]) + "\n"

    def _combine(self, parallel: Parallel) -> None:
        out, count = self._out, len(parallel.fields)
        roles = ("earlier", "later")
        names = {x: f"{role}{x.label}" for role in roles for x in placeholders(role, count)}
        out.line("@triton.jit")
        with out.block(f"def combine({', '.join(names.values())})"):
            out.line(f"return {', '.join(out.express(parallel.combine, names))}")
        out.lines += ["", ""]

    def _spread(self, prefix: str, values: list[str]) -> list[str]:
        """Assigns the values, each with an element for every thread, and returns the variables."""
        return self._out.assign(prefix, [f"tl.broadcast_to({x}, lane.shape)" for x in values])

    def _prologue(self) -> None:
        """Writes the lines that find the program's lanes, its rows and its initial state."""
        out, tile, size = self._out, self._tile, len(self._before)
        out.line(f"thread = tl.arange(0, {tile.segments * tile.lanes})")
        out.line(f"segment = thread // {tile.lanes}")
        out.line(f"first_lane = tl.program_id(0).to(tl.int64) * {tile.lanes}")
        out.line(f"lane = first_lane + thread % {tile.lanes}")
        out.line(f"width = tl.minimum(lanes - first_lane, {tile.lanes}).to(tl.int32)")
        out.line("chunk = tl.program_id(1).to(tl.int64)")
        out.line("top = chunk * chunk_rows")
        out.line("end = tl.minimum(top + chunk_rows, steps)")
        place = f"start + (chunk * lanes + lane) * {size}"
        starts = [
            f"tl.load({place} + {index}, lane < lanes)"
            if self._launch.has_start
            else out.number(value, index)
            for index, value in enumerate(self._launch.scan.initial)
        ]
        self._spread("s", starts)

    def _scan(self, parallel: Parallel | None) -> None:
        """Writes the loop over the chunk's tiles, which carries the state in `s0`, `s1`, ..."""
        out, tile, access = self._out, self._tile, self._access
        carried = [f"s{index}" for index in range(len(self._before))]
        ahead = access.load("top", "ahead_") if tile.prefetch else []
        with out.block("while top < end"):
            for variable in ahead:
                out.line(f"{variable} = ahead_{variable}")
            if tile.prefetch:
                access.load(f"top + {tile.rows}", "ahead_")
            else:
                access.load("top")
            rows = access.rows()
            if not parallel:
                out.assign("s", self._steps(rows, carried))
            else:
                fields = self._scan_segments(parallel, rows)
                names = named(self._before, carried)
                names |= named(placeholders("later", len(fields)), fields)
                leaving = self._spread("leaving", out.express(parallel.advance, names))
                out.line(f"above = tl.maximum(thread - {tile.lanes}, 0)")
                shift = "tl.where(segment == 0, {}, tl.gather({}, above, 0))".format
                self._steps(rows, out.assign("entering", map(shift, carried, leaving)))
                out.assign("s", map(self._of_last_segment, leaving))
            out.line(f"top += {tile.rows}")

    def _reduce(self, parallel: Parallel) -> None:
        """Writes the loop that composes the chunk's map, which is its state and its one output.

        It begins with the last tile, and stops once every lane has met a reset: the rows before an
        episode's end do not matter, and so are never read.
        """
        out, tile = self._out, self._tile
        carried = [f"s{index}" for index in range(len(self._before))]
        out.line("begin = top")
        out.line(f"top += (end - top - 1) // {tile.rows} * {tile.rows}")
        with out.block("while top >= begin"):
            self._access.load("top")
            fields = self._scan_segments(parallel, self._access.rows())
            earlier = out.assign("f", map(self._of_last_segment, fields))
            out.line(f"{', '.join(carried)} = combine({', '.join([*earlier, *carried])})")
            out.line(f"top -= {tile.rows}")
            if None not in parallel.keeps:
                kept = " | ".join(f"(s{index} != 0)" for index in dict.fromkeys(parallel.keeps))
                out.line(f"is_open = (({kept}) & (lane < lanes)).to(tl.int32)")
                out.line("top = tl.where(tl.max(is_open) > 0, top, -1)")
        self._access.store_last("out0", carried, "segment == 0")

    def _of_last_segment(self, block: str) -> str:
        segments, _, lanes, *_ = self._tile
        return f"tl.gather({block}, thread % {lanes} + {(segments - 1) * lanes}, 0)"

    def _steps(self, rows: list[dict[Node, str]], state: list[str]) -> list[str]:
        """Writes a segment's steps and stores, from `state`, and returns the state after them."""
        out = self._out
        outputs = self._launch.outputs_after_step()
        for row, names in enumerate(rows):
            names = names | named(self._before, state)
            # Past the end, the state no longer matters.
            state = self._spread(f"after{row}_", out.express(self._launch.scan.step, names))
            names |= named(placeholders("after", len(state)), state)
            values = iter(out.express([node for output in outputs for node in output], names))
            for index, output in enumerate(outputs):
                self._access.store(f"out{index}", row, [next(values) for _ in output])
        return state

    def _scan_segments(self, parallel: Parallel, rows: list[dict[Node, str]]) -> list[str]:
        """Writes the parallel scan. Returns the map from the tile's top to each segment's end."""
        out, tile = self._out, self._tile
        fields: list[str] = []
        for row, names in enumerate(rows):
            values = out.express(parallel.fields, names)
            if self._launch.last_only:  # rows past the end must leave the state as it is
                masked = f"tl.where(segment * {tile.depth} + {row} < height, {{}}, {{}})".format
                values = list(map(masked, values, out.express(parallel.identity, {})))
            values = [  # as integers, the flags take fewer registers and no float64 arithmetic
                f"({x} != 0).to(tl.int32)" if index in parallel.keeps else x
                for index, x in enumerate(values)
            ]
            later = self._spread("g" if row else "f", values)
            if row:
                out.line(f"{', '.join(fields)} = combine({', '.join([*fields, *later])})")
            else:
                fields = later
        blocks = "".join(f"{x}.reshape({tile.segments}, {tile.lanes}), " for x in fields)
        out.line(f"{', '.join(fields)}, = tl.associative_scan(({blocks}), 0, combine)")
        return out.assign("f", [f"{x}.reshape(lane.shape)" for x in fields])
