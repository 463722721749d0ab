"""Writes a launch's Triton source.

A program takes one chunk of rows for one block of lanes. Whatever the arrays' types, it computes in
float64, and its offsets are 64-bit.
"""

from typing import NamedTuple

from rra_kernels.graph import Node, leaves
from rra_kernels.launch import ITEM_SIZES, Launch, Parallel, placeholders
from rra_kernels.scan import FIRST, states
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


class Tile(NamedTuple):
    """What a program holds at a time. Its rows are scanned in parallel, or else unrolled."""

    rows: int
    lanes: int
    warps: int
    parallel: bool


class Kernel:
    """The source of a launch, and the values of its constants and strides."""

    def __init__(self, launch: Launch, tile: Tile) -> None:
        self._launch, self._tile = launch, tile
        self._before = states(len(launch.scan.step))
        self._out = out = writer()
        self.strides = self._strides()
        self.pointers = [*launch.buffers, "constants"]
        self.sizes = {
            "rows": launch.rows,
            "lanes": launch.lanes,
            "steps": launch.steps,
            "chunk_rows": launch.chunk_rows,
            **self.strides,
        }
        parallel = launch.parallel if tile.parallel else None
        if parallel:
            self._combine(parallel)
        out.line('@triton.jit(do_not_specialize=["rows", "steps", "chunk_rows"])')
        with out.block(f"def kernel({', '.join([*self.pointers, *self.sizes])})"):
            head = len(out.lines)
            self._prologue()
            if parallel:
                self._tiled(parallel)
            else:
                self._unrolled()
        self.constants = out.constants
        out.lines[head:head] = [
            f"    c{index} = tl.load(constants + {index})" for index in range(len(out.constants))
        ]
        self.source = "\n".join([*EXTREMES, *out.lines]) + "\n"

    def _strides(self) -> dict[str, int]:
        strides = {}
        for name, layout in self._launch.inputs.items():
            axes = ("row",) if layout.dense else ("row", "lane", "component")
            for axis, stride in zip(axes, layout[2:], strict=False):
                strides[f"{name}_{axis}"] = stride // ITEM_SIZES[layout.dtype]
        return strides

    def _combine(self, parallel: Parallel) -> None:
        out, count = self._out, len(parallel.fields)
        roles = ("earlier", "later")
        names = {x: f"{role}{x.label}" for role in roles for x in placeholders(role, count)}
        out.line("@triton.jit")
        with out.block(f"def combine({', '.join(names.values())})"):
            out.line(f"return {', '.join(out.express(parallel.combine, names))}")
        out.lines += ["", ""]

    def _prologue(self) -> None:
        """Writes the lines that find the program's lanes, its rows and its initial state."""
        out, tile, size = self._out, self._tile, len(self._before)
        spread = "[None, :]" if tile.parallel else ""
        block = f"tl.program_id(0).to(tl.int64) * {tile.lanes}"
        out.line(f"lane = {block} + tl.arange(0, {tile.lanes}){spread}")
        out.line("inside = lane < lanes")
        out.line("chunk = tl.program_id(1).to(tl.int64)")
        out.line("top = chunk * chunk_rows")
        out.line("end = tl.minimum(top + chunk_rows, steps)")
        place = f"start + (chunk * lanes + lane) * {size}"
        starts = [
            f"tl.load({place} + {index}, inside)"
            if self._launch.has_start
            else f"tl.broadcast_to({out.number(value, index)}, lane.shape)"
            for index, value in enumerate(self._launch.scan.initial)
        ]
        out.assign("s", starts)

    def _load(self, suffix: str, offset: str) -> dict[Node, str]:
        out = self._out
        step, row, valid = (name + suffix for name in ("step", "row", "valid"))
        out.line(f"{step} = top + {offset}")
        out.line(f"{row} = rows - 1 - {step}" if self._launch.scan.reverse else f"{row} = {step}")
        out.line(f"{valid} = inside & ({step} < end)")
        names = {FIRST: f"({step} == 0)"}
        for name, nodes in self._launch.loads().items():
            layout = self._launch.inputs[name]
            for node in nodes:
                index = node.label[1]
                within = (
                    f"lane * {layout.components} + {index}"
                    if layout.dense
                    else f"lane * {name}_lane + tl.full([], {index}, tl.int64) * {name}_component"
                )
                offsets = f"{row} * {name}_row + {within}"
                value = f"tl.load({name} + {offsets}, {valid})"
                if self._tile.parallel and not (layout.dense and layout.components == 1):
                    value = f"tl.load({name} + {self._flat(offsets)}, {self._flat(valid)})"
                    value += f".reshape({self._tile.rows}, {self._tile.lanes})"
                names[node] = f"{name}_{index}{suffix}"
                out.line(f"{names[node]} = {value}")
        # Convert where a value is used, so that no load waits for the one before it.
        casts = {"flag": "({} != 0)", "column": "{}.to(tl.float64)", "first": "{}"}
        return {node: casts[node.op].format(name) for node, name in names.items()}

    def _store(self, suffix: str, names: dict[Node, str]) -> None:
        row, valid = f"row{suffix}", f"valid{suffix}"
        if self._launch.last_only:
            row, valid = f"(chunk + 0 * {row})", f"{valid} & (step{suffix} == end - 1)"
        outputs = self._launch.outputs_after_step()
        values = iter(self._out.express([node for output in outputs for node in output], names))
        for index, output in enumerate(outputs):
            for component in range(len(output)):
                offsets = f"({row} * lanes + lane) * {len(output)} + {component}"
                parts = [offsets, next(values), valid]
                if self._tile.parallel and len(output) > 1:
                    parts = [self._flat(part) for part in parts]
                self._out.line(f"tl.store(out{index} + {', '.join(parts)})")

    def _flat(self, tile: str) -> str:
        """Flattens a tile, since Triton 3.6 does not coalesce a 2-D access with gaps in a row."""
        rows, lanes, *_ = self._tile
        return f"tl.broadcast_to({tile}, ({rows}, {lanes})).reshape({rows * lanes})"

    def _unrolled(self) -> None:
        """Writes a sequential scan with a thread for each lane, and a tile's loads all first."""
        out, size = self._out, len(self._before)
        out.line(f"depth = tl.zeros([{self._tile.lanes}], tl.int64)")
        with out.block("while top < end"):
            loaded = [self._load(f"_{row}", f"depth + {row}") for row in range(self._tile.rows)]
            before = [f"s{index}" for index in range(size)]
            for row, names in enumerate(loaded):
                names |= named(self._before, before)
                stepped = out.express(self._launch.scan.step, names)
                after = out.assign("after", [f"tl.broadcast_to({x}, lane.shape)" for x in stepped])
                self._store(f"_{row}", names | named(placeholders("after", size), after))
                out.assign("s", after)  # past the end, the state no longer matters
            out.line(f"top += {self._tile.rows}")

    def _tiled(self, parallel: Parallel) -> None:
        """Writes an associative scan down each tile, whose last row carries into the next."""
        out, tile, size = self._out, self._tile, len(self._before)
        shape = f"({tile.rows}, {tile.lanes})"
        before = [f"s{index}" for index in range(size)]
        out.line(f"depth = tl.arange(0, {tile.rows})[:, None]")
        with out.block("while top < end"):
            names = self._load("", "depth")
            values = out.express(parallel.fields, names)
            fields = out.assign("f", [f"tl.broadcast_to({x}, {shape})" for x in values])
            listed = ", ".join(fields) + "," * (len(fields) == 1)
            out.line(f"{listed} = tl.associative_scan(({listed}), 0, combine)")
            pair = named(self._before, before) | named(placeholders("later", len(fields)), fields)
            values = out.express(parallel.advance, pair)
            after = out.assign("after", [f"tl.broadcast_to({x}, {shape})" for x in values])
            names |= named(placeholders("after", size), after)
            if any(leaves(output, "state") for output in self._launch.outputs_after_step()):
                out.line(f"above = tl.broadcast_to(tl.maximum(depth - 1, 0), {shape})")
                shift = "tl.where(depth == 0, {}, tl.gather({}, above, 0))"
                names |= named(
                    self._before, out.assign("entering", map(shift.format, before, after))
                )
            self._store("", names)
            last = f"tl.sum(tl.where(depth == {tile.rows - 1}, {{}}, 0.0), 0, keep_dims=True)"
            out.assign("s", map(last.format, after))
            out.line(f"top += {tile.rows}")
