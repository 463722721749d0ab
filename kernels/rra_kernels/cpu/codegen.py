"""Writes a launch's Numba source.

A kernel takes three arrays: `sizes` (a Task, then each input's three strides), the buffers'
`addresses`, and the `constants`. Whatever the arrays' types, it computes in float64.
"""

from typing import NamedTuple

from rra_kernels.graph import Node, leaves
from rra_kernels.launch import ITEM_SIZES, Launch, Parallel, placeholders
from rra_kernels.scan import FIRST, states
from rra_kernels.source import Writer, named

WIDTH = 8
_MOST_VECTOR_COMPONENTS = 16  # interleaving more takes LLVM longer than the vectors save
_PANEL_BYTES = 1 << 15  # the state of the lanes in hand stays in the first-level cache


class Task(NamedTuple):
    """The steps and lanes of one kernel call."""

    rows: int
    lanes: int
    chunk: int
    begin: int
    end: int
    first_lane: int
    end_lane: int
    stretch: int
    """How many steps one vector of lanes takes before the next vector has its turn."""


def _widest(launch: Launch) -> int:
    return max(len(launch.scan.step), *map(len, launch.scan.outputs))


def tile_rows(launch: Launch) -> int:
    """How many rows share a vector. More than one takes a parallel form, and evenly spaced lanes."""
    even = all(x.row_stride == launch.lanes * x.lane_stride for x in launch.inputs.values())
    if launch.parallel and even and launch.steps > 1 and _widest(launch) <= _MOST_VECTOR_COMPONENTS:
        return max(WIDTH // launch.lanes, 1)
    return 1


def vector_width(launch: Launch) -> int:
    lone = launch.lanes == 1 and tile_rows(launch) == 1 and launch.rows > 1
    return 1 if lone or _widest(launch) > _MOST_VECTOR_COMPONENTS else WIDTH


class Kernel:
    """The source of a launch, and the values of its constants."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._width = launch, vector_width(launch)
        self._before = states(len(launch.scan.step))
        self._out = Writer(lambda text: f"splat({text}, {self._width})")
        with self._out.block("def kernel(sizes, addresses, constants)"):
            self._unpack()
            head = len(self._out.lines)
            if launch.parallel and tile_rows(launch) > 1:
                self._tiled(launch.parallel)
            else:
                self._sequential()
        self.constants = self._out.constants
        self._out.lines[head:head] = [
            f"    c{i} = splat(constants[{i}], {self._width})" for i in range(len(self.constants))
        ]
        self.source = "\n".join(self._out.lines) + "\n"

    def _unpack(self) -> None:
        launch = self._launch
        axes = ("row", "lane", "component")
        sizes = [*Task._fields, *(f"{name}_{axis}" for name in launch.inputs for axis in axes)]
        outputs = [f"out{index}" for index in range(len(launch.scan.outputs))]
        buffers = [*launch.inputs, *outputs, *["start"] * launch.has_start]
        for array, names in (("sizes", sizes), ("addresses", buffers)):
            for index, name in enumerate(names):
                self._out.line(f"{name} = {array}[{index}]")

    def _start(self, prefix: str) -> list[str]:
        size = len(self._before)
        if not self._launch.has_start:
            initial = enumerate(self._launch.scan.initial)
            return self._out.assign(prefix, [self._out.number(x, index) for index, x in initial])
        place = f"start + (chunk * lanes + lane) * {8 * size}"
        self._out.line(f'given = load({place}, count, "float64", {self._width}, {size})')
        return self._out.assign(prefix, [f"given[{index}]" for index in range(size)])

    def _load(self) -> dict[Node, str]:
        names, width, out = {}, self._width, self._out
        for name, nodes in self._launch.loads().items():
            layout = self._launch.inputs[name]
            dense = layout.dense or (width == 1 and layout.components == 1)
            step = layout.lane_stride if layout.dense else f"{name}_lane"
            place = f"{name} + row * {name}_row + lane * {step}"
            bytewise = dense and layout.dtype == "bool" and all(x.op == "flag" for x in nodes)
            if dense and nodes and not bytewise:
                form = f'"{layout.dtype}", {width}, {layout.components}'
                out.line(f"{name}_all = load({place}, count, {form})")
            for node in nodes:
                index = node.label[1]
                if bytewise:
                    value = f"load_flags({place}, count, {width})"
                elif dense:
                    value = f"{name}_all[{index}]"
                else:
                    component = f"{place} + {index} * {name}_component"
                    value = f'gather({component}, {step}, count, "{layout.dtype}", {width})'
                if node.op == "flag" and not bytewise:
                    value += f" != splat(0.0, {width})"
                names[node] = f"{name}_{index}"
                out.line(f"{names[node]} = {value}")
        return names

    def _store(self, row: str, names: dict[Node, str]) -> None:
        dtype = self._launch.output_dtype
        outputs = self._launch.outputs_after_step()
        values = iter(self._out.express([node for output in outputs for node in output], names))
        for index, output in enumerate(outputs):
            place = f"out{index} + ({row} * lanes + lane) * {len(output) * ITEM_SIZES[dtype]}"
            components = ", ".join(next(values) for _ in output)
            self._out.line(f'store({place}, count, "{dtype}", {components})')

    def _sequential(self) -> None:
        """Lanes across the vector, and a loop down the rows."""
        launch, out, width, size = self._launch, self._out, self._width, len(self._before)
        panel = max(_PANEL_BYTES // (8 * max(size, 1)) // 64 * 64, 64)
        slots = [f"held + ((lane - panel) * {size} + {k * width}) * 8" for k in range(size)]
        each_vector = f"for lane in range(panel, panel_end, {width})"
        count = f"count = min({width}, panel_end - lane)"

        def hold(values: list[str]) -> None:
            for slot, value in zip(slots, values, strict=True):
                out.line(f'store({slot}, {width}, "float64", {value})')

        out.line(f"held = stack({panel * max(size, 1) * 8})")
        with out.block(f"for panel in range(first_lane, end_lane, {panel})"):
            out.line(f"panel_end = min(panel + {panel}, end_lane)")
            with out.block(each_vector):
                out.line(count)
                hold(self._start("initial"))
            with out.block("for top in range(begin, end, stretch)"), out.block(each_vector):
                out.line(count)
                held = [f'load({slot}, {width}, "float64", {width}, 1)[0]' for slot in slots]
                before = out.assign("s", held)
                with out.block("for step in range(top, min(top + stretch, end))"):
                    out.line("row = rows - 1 - step" if launch.scan.reverse else "row = step")
                    names = self._load() | named(self._before, before)
                    out.line(f"first = between(0, {width} * (step == 0), {width})")
                    names[FIRST] = "first"
                    after = out.assign("after", out.express(launch.scan.step, names))
                    names |= named(placeholders("after", size), after)
                    if launch.last_only:
                        with out.block("if step == end - 1"):
                            self._store("chunk", names)
                    else:
                        self._store("row", names)
                    out.assign("s", after)
                hold(before)

    def _tiled(self, parallel: Parallel) -> None:
        """Several rows in one vector, combined in log steps. Only `advance` waits for the state."""
        launch, out, lanes = self._launch, self._out, self._launch.lanes
        tile, reverse, size = tile_rows(launch), launch.scan.reverse, len(self._before)
        used = tile * lanes

        def permute(left: str, right: str, order: list[int]) -> str:
            return f"permute({left}, {right}, {', '.join(map(str, order))})"

        def delayed(value: str, fill: str, by: int) -> str:
            """Each row's lanes replaced by those of the row taken `by` steps before, or `fill`."""
            sources = [i + by * lanes * (1 if reverse else -1) for i in range(WIDTH)]
            order = [x if 0 <= x < used else WIDTH + i for i, x in enumerate(sources)]
            return permute(value, fill, order)

        def repeated(value: str, row: int) -> str:
            return permute(value, value, [row * lanes + i % lanes for i in range(WIDTH)])

        out.line("lane = 0")
        out.line("count = lanes")
        before = out.assign("s", [repeated(x, 0) for x in self._start("initial")])
        identity = out.assign("identity", out.express(parallel.identity, {}))
        earlier, later = (placeholders(role, len(identity)) for role in ("earlier", "later"))
        with out.block(f"for step in range(begin, end, {tile})"):
            out.line(f"taken = min({tile}, end - step)")
            out.line(f"count = taken * {lanes}")
            out.line("row = rows - step - taken" if reverse else "row = step")
            names = self._load()
            low = f"count - {lanes}" if reverse else "0"
            out.line(f"first = between({low}, ({low} + {lanes}) * (step == 0), {WIDTH})")
            names[FIRST] = "first"
            fields = out.assign("f", out.express(parallel.fields, names))
            with out.block(f"if taken < {tile}"):
                out.line(f"valid = between(0, count, {WIDTH})")
                out.assign("f", map("where(valid, {}, {})".format, fields, identity))
            for level in range((tile - 1).bit_length()):
                moved = [delayed(*pair, 1 << level) for pair in zip(fields, identity, strict=True)]
                pair = named(earlier, out.assign(f"e{level}_", moved)) | named(later, fields)
                fields = out.assign(f"f{level}_", out.express(parallel.combine, pair))
            pair = named(self._before, before) | named(later, fields)
            after = out.assign("after", out.express(parallel.advance, pair))
            if not launch.last_only:
                names |= named(placeholders("after", size), after)
                if any(leaves(output, "state") for output in launch.outputs_after_step()):
                    entering = [delayed(*pair, 1) for pair in zip(after, before, strict=True)]
                    names |= named(self._before, out.assign("entering", entering))
                self._store("row", names)
            out.assign("s", [repeated(x, 0 if reverse else tile - 1) for x in after])
        if launch.last_only:
            out.line("count = lanes")
            self._store("chunk", named(placeholders("after", size), before))
