"""Writes a launch's Numba source.

A kernel takes one array of 64-bit words: a counter of the tasks taken, the buffers' addresses, and
then `Kernel.words`. Whatever the buffers' types, it computes in float64.
"""

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from rra_kernels.graph import Node, leaves
from rra_kernels.launch import ITEM_SIZES, Launch, Parallel, placeholders
from rra_kernels.scan import FIRST, states
from rra_kernels.source import Writer, named

WIDTH = 8
_CACHE_LINE = 64
_MOST_VECTOR_COMPONENTS = 16  # interleaving more takes LLVM longer than the vectors save
_PANEL_BYTES = 1 << 16  # of state: it must fit in the cache, and on any thread's stack


class Task(NamedTuple):
    """The steps and lanes that a thread takes at a time."""

    chunk: int
    begin: int
    end: int
    first_lane: int
    end_lane: int
    panel: int
    """How many lanes go through the rows together."""
    ahead: int
    """From the row in hand to the one to prefetch, or 0 to neither prefetch nor stream."""


def _widest(launch: Launch) -> int:
    return max(len(launch.scan.step), *map(len, launch.scan.outputs))


def tile_rows(launch: Launch) -> int:
    """How many rows share a vector. More than one takes a parallel form and flat inputs."""
    if (
        launch.parallel
        and launch.flat
        and launch.steps > 1
        and _widest(launch) <= _MOST_VECTOR_COMPONENTS
    ):
        return max(WIDTH // launch.lanes, 1)
    return 1


def _vector_width(launch: Launch) -> int:
    if _widest(launch) > _MOST_VECTOR_COMPONENTS:
        return 1
    # Never one lane by choice: LLVM turns a scalar's selects into branches, which mispredict.
    return 2 if launch.lanes <= 2 and tile_rows(launch) == 1 else WIDTH


def most_lanes(launch: Launch) -> int:
    """The widest panel."""
    return max(_PANEL_BYTES // (8 * max(len(launch.scan.step), 1)) // WIDTH, 1) * WIDTH


class Kernel:
    """The source of a launch, and the arguments that do not change from call to call."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._width = launch, _vector_width(launch)
        self._before = states(len(launch.scan.step))
        self._out = out = Writer(lambda text: f"splat({text}, {self._width})")
        self._sizes = {"rows": launch.rows, "lanes": launch.lanes}
        for name, layout in launch.inputs.items():
            axes = ("row",) if layout.dense else ("row", "lane", "component")
            self._sizes |= {f"{name}_{x}": getattr(layout, f"{x}_stride") for x in axes}
        with out.block("def kernel(words)"), out.block("for _ in range(tasks)"):
            out.line("task = take_turn(words)")
            with out.block("if task >= tasks"):
                out.line("break")
            for index, name in enumerate(Task._fields):
                out.line(f"{name} = words[table + task * {len(Task._fields)} + {index}]")
            if launch.parallel and tile_rows(launch) > 1:
                self._tiled(launch.parallel)
            elif launch.lanes <= self._width:
                self._narrow()
            else:
                self._wide()
        integers = [*launch.buffers, *self._sizes, "tasks"]
        head = [f"{name} = words[{index}]" for index, name in enumerate(integers, 1)]
        for index in range(len(out.constants)):
            head.append(f"c{index} = splat(as_float(words[{len(head) + 1}]), {self._width})")
        head.append(f"table = {len(head) + 1}")
        out.lines[1:1] = ["    " + line for line in head]
        self.source = "\n".join(out.lines) + "\n"

    def words(self, tasks: list[Task]) -> bytes:
        parts = [*self._sizes.values(), len(tasks)], self._out.constants, tasks
        return b"".join(np.array(x, t).tobytes() for x, t in zip(parts, "qdq", strict=True))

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

    def _store(self, row: str, names: dict[Node, str], may_stream: bool = False) -> None:
        dtype = self._launch.output_dtype
        outputs = self._launch.outputs_after_step()
        values = iter(self._out.express([node for output in outputs for node in output], names))
        for index, output in enumerate(outputs):
            place = f"out{index} + ({row} * lanes + lane) * {len(output) * ITEM_SIZES[dtype]}"
            components = ", ".join(next(values) for _ in output)
            self._out.line(f"result{index} = ({components},)")
            store = f'store({place}, count, "{dtype}", result{index})'
            if may_stream:
                with self._out.block("if streaming"):
                    self._out.line(f'stream({place}, "{dtype}", result{index})')
                with self._out.block("else"):
                    self._out.line(store)
            else:
                self._out.line(store)

    def _each_row(self) -> AbstractContextManager[None]:
        return self._out.block("for step in range(begin, end)")

    def _begin_row(self) -> None:
        self._out.line("row = rows - 1 - step" if self._launch.scan.reverse else "row = step")
        self._out.line(f"first = between(0, {self._width} * (step == 0), {self._width})")

    def _step(self, before: list[str], may_stream: bool = False) -> list[str]:
        out = self._out
        names = self._load() | named(self._before, before) | {FIRST: "first"}
        after = out.assign("after", out.express(self._launch.scan.step, names))
        names |= named(placeholders("after", len(after)), after)
        if self._launch.last_only:
            with out.block("if step == end - 1"):
                self._store("chunk", names)
        else:
            self._store("row", names, may_stream)
        return after

    def _prefetch(self) -> None:
        """A panel's next row lies pages away, where the hardware would not look in time."""
        launch = self._launch
        dense = {
            name: x.lane_stride for name, x in launch.inputs.items() if x.dense and x.components
        }
        arrays = [("ahead", name, f"{name}_row", size) for name, size in dense.items()]
        for index, output in enumerate(() if launch.last_only else launch.scan.outputs):
            size = len(output) * ITEM_SIZES[launch.output_dtype]
            arrays.append(("ahead and not streaming", f"out{index}", f"lanes * {size}", size))
        places = defaultdict(list)
        for wanted, name, row_stride, size in arrays:
            when = f"{wanted} and vector % {max(_CACHE_LINE // (size * self._width), 1)} == 0"
            for line in range(0, size * self._width, _CACHE_LINE):
                places[when].append(
                    f"{name} + (row + ahead) * {row_stride} + lane * {size} + {line}"
                )
        for when, each in places.items():
            with self._out.block(f"if {when}"):
                for place in each:
                    self._out.line(f"prefetch({place})")

    def _narrow(self) -> None:
        """One vector holds all the lanes, so the state stays in registers."""
        self._out.line(f"lane, count = 0, {self._launch.lanes}")
        before = self._start("s")
        with self._each_row():
            self._begin_row()
            self._out.assign("s", self._step(before))

    def _wide(self) -> None:
        """Row by row through a panel of lanes, whose state waits on the stack."""
        out, width, size = self._out, self._width, len(self._before)
        slots = [f"held + ((lane - left) * {size} + {k * width}) * 8" for k in range(size)]

        def hold(values: list[str]) -> None:
            for slot, value in zip(slots, values, strict=True):
                out.line(f'store({slot}, {width}, "float64", ({value},))')

        def step(may_stream: bool) -> None:
            held = [f'load({slot}, {width}, "float64", {width}, 1)[0]' for slot in slots]
            hold(self._step(out.assign("s", held), may_stream))

        def whole_vectors() -> None:
            with out.block("for vector in range(whole)"):
                # The lanes go the way of the rows: the prefetcher then sees one unbroken stream.
                index = "(whole - 1 - vector)" if self._launch.scan.reverse else "vector"
                out.line(f"lane, count = left + {index} * {width}, {width}")
                self._prefetch()
                step(may_stream=True)

        def remainder() -> None:
            if width > 1:
                with out.block("if rest"):
                    out.line(f"lane, count = left + whole * {width}, rest")
                    step(may_stream=False)

        out.line(f"held = stack({most_lanes(self._launch) * max(size, 1) * 8})")
        item = ITEM_SIZES[self._launch.output_dtype]
        edges = " | ".join(f"out{index}" for index in range(len(self._launch.scan.outputs)))
        out.line(f"streaming = ahead != 0 and ({edges} | lanes * {item}) % {item * width} == 0")
        with out.block("for left in range(first_lane, end_lane, panel)"):
            out.line(f"whole, rest = divmod(min(panel, end_lane - left), {width})")
            with out.block(f"for lane in range(left, min(left + panel, end_lane), {width})"):
                out.line(f"count = min({width}, end_lane - lane)")
                hold(self._start("initial"))
            with self._each_row():
                self._begin_row()
                for part in (whole_vectors, remainder)[:: -1 if self._launch.scan.reverse else 1]:
                    part()
        with out.block("if streaming"):
            out.line("fence()")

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
