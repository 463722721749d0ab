"""The three loop nests in which a CPU kernel can run a task, and the choice among them."""

from collections import defaultdict

from rra_kernels.cpu.rows import RowWriter
from rra_kernels.graph import leaves
from rra_kernels.launch import ITEM_SIZES, Launch, Parallel, placeholders
from rra_kernels.scan import FIRST
from rra_kernels.source import named

WIDTH = 8
"""The lanes of a full vector of float64."""
_CACHE_LINE = 64
_MOST_VECTOR_COMPONENTS = 16  # interleaving more takes LLVM longer than the vectors save
_PANEL_BYTES = 1 << 16  # of state: it must fit in the cache, and on any thread's stack


def _can_interleave(launch: Launch) -> bool:
    return max(len(launch.scan.step), *map(len, launch.scan.outputs)) <= _MOST_VECTOR_COMPONENTS


def _rows_per_vector(launch: Launch) -> int:
    if launch.parallel and launch.flat and launch.steps > 1 and _can_interleave(launch):
        return max(WIDTH // launch.lanes, 1)
    return 1


def vector_width(launch: Launch) -> int:
    """Returns how many lanes the kernel's vectors have."""
    if not _can_interleave(launch):
        return 1
    # Never one lane by choice: LLVM turns a scalar's selects into branches, which mispredict.
    return 2 if launch.lanes <= 2 and _rows_per_vector(launch) == 1 else WIDTH


def widest_panel(launch: Launch) -> int:
    """Returns the most lanes whose state the kernel can keep on its stack."""
    return max(_PANEL_BYTES // (8 * max(len(launch.scan.step), 1)) // WIDTH, 1) * WIDTH


def write_loops(out: RowWriter) -> None:
    """Writes the loop nest that suits the launch's number of lanes."""
    launch = out.launch
    if launch.parallel and _rows_per_vector(launch) > 1:
        _scan_within_vectors(out, launch.parallel)
    elif launch.lanes <= out.width:
        _one_vector(out)
    else:
        _panels(out)


def _one_vector(out: RowWriter) -> None:
    """Goes row by row with all the lanes in one vector, so that the state stays in registers."""
    out.line(f"lane, count = 0, {out.launch.lanes}")
    before = out.initial_state("s")
    with out.each_row():
        out.assign("s", out.step(before))


def _panels(out: RowWriter) -> None:
    """Goes row by row through one panel of lanes at a time, whose state is on the stack."""
    launch, width, size = out.launch, out.width, len(out.states)
    slots = [f"saved + ((lane - left) * {size} + {k * width}) * 8" for k in range(size)]

    def save(values: list[str]) -> None:
        for slot, value in zip(slots, values, strict=True):
            out.line(f'store({slot}, {width}, "float64", ({value},))')

    def step(may_stream: bool) -> None:
        saved = [f'load({slot}, {width}, "float64", {width}, 1)[0]' for slot in slots]
        save(out.step(out.assign("s", saved), may_stream))

    def whole_vectors() -> None:
        with out.block("for vector in range(whole)"):
            # The lanes go the way of the rows: the prefetcher then sees one unbroken stream.
            index = "(whole - 1 - vector)" if launch.scan.reverse else "vector"
            out.line(f"lane, count = left + {index} * {width}, {width}")
            _prefetch(out)
            step(may_stream=True)

    def remainder() -> None:
        if width > 1:
            with out.block("if rest"):
                out.line(f"lane, count = left + whole * {width}, rest")
                step(may_stream=False)

    out.line(f"saved = stack({widest_panel(launch) * max(size, 1) * 8})")
    item = ITEM_SIZES[launch.output_dtype]
    outputs = " | ".join(f"out{index}" for index in range(len(launch.scan.outputs)))
    are_aligned = f"({outputs} | lanes * {item}) % {item * width} == 0"
    out.line(f"streaming = prefetch_rows != 0 and {are_aligned}")
    with out.block("for left in range(first_lane, end_lane, panel)"):
        out.line(f"whole, rest = divmod(min(panel, end_lane - left), {width})")
        with out.block(f"for lane in range(left, min(left + panel, end_lane), {width})"):
            out.line(f"count = min({width}, end_lane - lane)")
            save(out.initial_state("initial"))
        with out.each_row():
            for part in (whole_vectors, remainder)[:: -1 if launch.scan.reverse else 1]:
                part()
    with out.block("if streaming"):
        out.line("fence()")


def _prefetch(out: RowWriter) -> None:
    """Prefetches a later row of the panel, which is too far away for the hardware to predict."""
    launch = out.launch
    arrays = [
        ("prefetch_rows", name, f"{name}_row", layout.lane_stride)
        for name, layout in launch.inputs.items()
        if layout.dense and layout.components
    ]
    for index, output in enumerate(() if launch.last_only else launch.scan.outputs):
        size = len(output) * ITEM_SIZES[launch.output_dtype]
        arrays.append(("prefetch_rows and not streaming", f"out{index}", f"lanes * {size}", size))
    addresses = defaultdict[str, list[str]](list)
    for wanted, name, row_stride, size in arrays:
        when = f"{wanted} and vector % {max(_CACHE_LINE // (size * out.width), 1)} == 0"
        first = f"{name} + (row + prefetch_rows) * {row_stride} + lane * {size}"
        addresses[when] += [f"{first} + {x}" for x in range(0, size * out.width, _CACHE_LINE)]
    for when, each in addresses.items():
        with out.block(f"if {when}"):
            for address in each:
                out.line(f"prefetch({address})")


def _scan_within_vectors(out: RowWriter, parallel: Parallel) -> None:
    """Packs several rows into a vector, and composes their maps by a Hillis-Steele scan.

    Only `advance` then depends on the state that the vector before left.
    """
    launch, lanes, size = out.launch, out.launch.lanes, len(out.states)
    tile, reverse = _rows_per_vector(launch), launch.scan.reverse

    def shuffle(left: str, right: str, order: list[int]) -> str:
        return f"shuffle({left}, {right}, {', '.join(map(str, order))})"

    def shift(value: str, fill: str, by: int) -> str:
        """Replaces each row's lanes by those of the row taken `by` steps before, or by `fill`."""
        sources = [i + by * lanes * (1 if reverse else -1) for i in range(WIDTH)]
        order = [x if 0 <= x < tile * lanes else WIDTH + i for i, x in enumerate(sources)]
        return shuffle(value, fill, order)

    def broadcast(value: str, row: int) -> str:
        return shuffle(value, value, [row * lanes + i % lanes for i in range(WIDTH)])

    out.line("lane = 0")
    out.line("count = lanes")
    before = out.assign("s", [broadcast(x, 0) for x in out.initial_state("initial")])
    identity = out.assign("identity", out.express(parallel.identity, {}))
    earlier, later = (placeholders(role, len(identity)) for role in ("earlier", "later"))
    with out.block(f"for step in range(begin, end, {tile})"):
        out.line(f"taken = min({tile}, end - step)")
        out.line(f"count = taken * {lanes}")
        out.line("row = rows - step - taken" if reverse else "row = step")
        names = out.load_inputs() | {FIRST: "first"}
        low = f"count - {lanes}" if reverse else "0"
        out.line(f"first = lanes_between({low}, ({low} + {lanes}) * (step == 0), {WIDTH})")
        fields = out.assign("f", out.express(parallel.fields, names))
        with out.block(f"if taken < {tile}"):
            out.line(f"valid = lanes_between(0, count, {WIDTH})")
            out.assign("f", map("where(valid, {}, {})".format, fields, identity))
        for level in range((tile - 1).bit_length()):
            shifted = [shift(*pair, 1 << level) for pair in zip(fields, identity, strict=True)]
            pair = named(earlier, out.assign(f"e{level}_", shifted)) | named(later, fields)
            fields = out.assign(f"f{level}_", out.express(parallel.combine, pair))
        pair = named(out.states, before) | named(later, fields)
        after = out.assign("after", out.express(parallel.advance, pair))
        if not launch.last_only:
            names |= named(placeholders("after", size), after)
            if any(leaves(output, "state") for output in launch.outputs_after_step()):
                entering = [shift(*pair, 1) for pair in zip(after, before, strict=True)]
                names |= named(out.states, out.assign("entering", entering))
            out.store_outputs("row", names)
        out.assign("s", [broadcast(x, 0 if reverse else tile - 1) for x in after])
    if launch.last_only:
        out.line("count = lanes")
        out.store_outputs("chunk", named(placeholders("after", size), before))
