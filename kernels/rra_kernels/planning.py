"""Turns a scan and its inputs' layouts into launches, for either back end."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from rra_kernels import affine, reference
from rra_kernels.fallback import Kernel
from rra_kernels.graph import substitute
from rra_kernels.launch import Backend, Launch, Layout, Parallel, placeholders
from rra_kernels.lowering import lower
from rra_kernels.scan import Scan, column, states

BoundLaunch = tuple[Launch, list[int]]
"""A launch, and which of the plan's buffers it takes."""

_MOST_FIELDS = 24  # beyond this a tile's fields no longer fit in registers


@lru_cache(maxsize=256)
def _analyse(scan: Scan) -> tuple[Scan, Parallel | None]:
    """Returns the lowered scan, and its parallel form if every component of its step has one."""
    scan = replace(scan, step=lower(scan.step), outputs=tuple(map(lower, scan.outputs)))
    before = states(len(scan.step))
    maps = []
    for step, variable in zip(scan.step, before, strict=True):
        found = affine.read(step, variable)
        if found is None:
            return scan, None
        maps.append(found)
    composition = affine.Composition(maps)
    count = len(composition.row)
    if not 0 < count <= _MOST_FIELDS:
        return scan, None
    earlier, later = placeholders("earlier", count), placeholders("later", count)
    return scan, Parallel(
        composition.row,
        composition.identity,
        composition.combine(earlier, later),
        composition.advance(before, later),
        composition.keeps,
    )


def _windows(whole: Launch, window: int, buffers: list[int]) -> list[BoundLaunch]:
    """Returns a launch with a lane for each full window, and a plain scan for the last rows."""
    if not whole.flat:
        raise ValueError("a scan with a window needs contiguous inputs")
    full = (whole.rows - window + 1) * whole.lanes
    wide = replace(whole, parallel=None, rows=window, steps=window, lanes=full, last_only=True)
    return [(wide, buffers), (replace(whole, steps=window - 1), buffers)][: 1 + (window > 1)]


def _chunked(whole: Launch, parallel: Parallel, buffers: list[int]) -> list[BoundLaunch]:
    """Returns the three launches of a reduce-then-scan.

    They reduce each chunk to one map, scan the maps for each chunk's start, and run the chunks.
    """
    count, size = len(parallel.fields), len(whole.scan.step)
    earlier, later = placeholders("earlier", count), placeholders("later", count)
    maps, starts = len(buffers), len(buffers) + 1
    inputs = buffers[: len(whole.inputs)]
    given_start = buffers[-1:] if whole.has_start else []

    extend = substitute(parallel.combine, dict(zip(earlier, states(count), strict=True)))
    step = substitute(extend, dict(zip(later, parallel.fields, strict=True)))
    reduce_chunks = replace(
        whole,
        scan=Scan(tuple(x.label for x in parallel.identity), step, (step,), whole.scan.reverse),
        parallel=replace(parallel, advance=extend),
        output_dtype="float64",
        has_start=False,
        last_only=True,
    )

    fields = tuple(column("maps", index) for index in range(count))
    step = substitute(parallel.advance, dict(zip(later, fields, strict=True)))
    scan_chunks = Launch(
        Scan(whole.scan.initial, step, (states(size),)),
        replace(parallel, fields=fields),
        {"maps": Layout.contiguous("float64", whole.lanes, count)},
        "float64",
        rows=whole.chunks,
        lanes=whole.lanes,
        steps=whole.chunks,
        has_start=whole.has_start,
    )
    return [
        (reduce_chunks, [*inputs, maps]),
        (scan_chunks, [maps, starts, *given_start]),
        (replace(whole, has_start=True), [*buffers[: len(buffers) - len(given_start)], starts]),
    ]


def _canonical(layout: Layout, rows: int, lanes: int) -> Layout:
    """Returns the layout with a contiguous stride for each axis of one element."""
    if layout.components == 1:
        layout = layout._replace(component_stride=Layout.contiguous(layout.dtype, 1, 1)[-1])
    if lanes == 1:
        layout = layout._replace(lane_stride=layout.row_stride)
    return layout._replace(row_stride=lanes * layout.lane_stride) if rows == 1 else layout


class Plan:
    """A scan, prepared for one size and layout of input."""

    def __init__(
        self,
        scan: Scan,
        inputs: dict[str, Layout],
        shape: tuple[int, int],
        output_dtype: str,
        backend: Backend,
        has_start: bool = False,
    ) -> None:
        (rows, lanes), given = shape, scan
        scan, parallel = _analyse(scan)
        inputs = {name: _canonical(layout, rows, lanes) for name, layout in inputs.items()}
        whole = Launch(scan, parallel, inputs, output_dtype, rows, lanes, rows, has_start=has_start)
        buffers = list(range(len(whole.buffers)))
        self.backend = backend
        self._scratch: list[int] = []
        self.steps: list[BoundLaunch] = [(whole, buffers)]
        if rows * lanes == 0:
            self.steps = []
        elif not scan.step and whole.flat:
            self.steps = [(replace(whole, rows=1, steps=1, lanes=rows * lanes), buffers)]
        elif scan.window is not None and scan.window < rows:
            self.steps = _windows(whole, scan.window, buffers)
        elif parallel is not None and (chunks := backend.chunks(whole)) > 1:
            chunks = -(-rows // -(-rows // chunks))  # so that none is empty
            self.steps = _chunked(replace(whole, chunks=chunks), parallel, buffers)
            self._scratch = [chunks * lanes * len(x) for x in (parallel.fields, scan.step)]
        self._plain = partial(reference.run_on_buffers, given, list(inputs), shape)
        self._kernel = Kernel(self._compile, self._plain)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernel": Kernel(self._compile, self._plain)}

    def source(self) -> str:
        """Returns the generated code of all the launches."""
        return "\n\n".join(self.backend.source(launch) for launch, _ in self.steps)

    def _compile(self) -> Callable[[Sequence[Any]], None]:
        kernels = [self.backend.compile(launch) for launch, _ in self.steps]

        def run_all(buffers: Sequence[Any]) -> None:
            buffers = [*buffers, *map(self.backend.scratch, self._scratch)]
            for kernel, (_, taken) in zip(kernels, self.steps, strict=True):
                kernel([buffers[index] for index in taken])

        return kernels[0] if len(kernels) == 1 else run_all

    def run(self, buffers: Sequence[Any]) -> None:
        """Runs the scan. `buffers` are the inputs, the contiguous outputs, and any start."""
        self._kernel.run(buffers)
