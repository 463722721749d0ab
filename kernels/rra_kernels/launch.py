"""What the planner asks of a back end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from rra_kernels.graph import Node, leaf, ordered, substitute
from rra_kernels.scan import Scan

ITEM_SIZES = {
    "bool": 1,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    **{f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)},
}
"""The types that an input may have, with their sizes in bytes."""


class Layout(NamedTuple):
    """How an input of [rows, lanes, components] lies in memory. Strides are in bytes."""

    dtype: str
    components: int
    row_stride: int
    lane_stride: int
    component_stride: int

    @classmethod
    def contiguous(cls, dtype: str, lanes: int, components: int) -> "Layout":
        size = ITEM_SIZES[dtype]
        return cls(dtype, components, lanes * components * size, components * size, size)

    @property
    def dense(self) -> bool:
        """Whether a row has no gaps."""
        return self[3:] == self.contiguous(self.dtype, 1, self.components)[3:]


def placeholders(role: str, count: int) -> tuple[Node, ...]:
    """Returns `count` leaves that stand for values which the generated code supplies."""
    return tuple(leaf(role, index) for index in range(count))


@dataclass(frozen=True)
class Parallel:
    """A scan's step as a monoid, for a parallel scan: its fields stand for a run of rows."""

    fields: tuple[Node, ...]
    """The fields of a single row."""
    identity: tuple[Node, ...]
    """The fields of no rows."""
    combine: tuple[Node, ...]
    """The fields of two consecutive runs, from the placeholders "earlier" and "later"."""
    advance: tuple[Node, ...]
    """The state after a run, from the state before it and the placeholders "later"."""
    keeps: tuple[int | None, ...]
    """For each component of the state, any field that is 0 if the run resets it, and else 1."""


@dataclass(frozen=True)
class Launch:
    """One kernel call. Its buffers are the inputs, then the outputs, then any start."""

    scan: Scan
    parallel: Parallel | None
    inputs: dict[str, Layout]
    output_dtype: str
    rows: int
    lanes: int
    steps: int
    """How many of the rows to take."""
    chunks: int = 1
    """Into how many runs of rows the steps are cut, each with a start of its own."""
    has_start: bool = False
    """Whether the state starts from a float64 buffer of [chunks, lanes, size]."""
    last_only: bool = False
    """Whether to store only the outputs of each chunk's last step, in the chunk's row."""

    @property
    def chunk_rows(self) -> int:
        return -(-self.steps // self.chunks)

    @property
    def buffers(self) -> list[str]:
        """The buffers' names in the generated code."""
        outputs = [f"out{index}" for index in range(len(self.scan.outputs))]
        return [*self.inputs, *outputs, *["start"] * self.has_start]

    def loads(self) -> dict[str, list[Node]]:
        """Returns the leaves that read each input."""
        read = [node for node in ordered(self.scan.roots) if node.op in ("column", "flag")]
        return {name: [node for node in read if node.label[0] == name] for name in self.inputs}

    @property
    def flat(self) -> bool:
        """Whether each row goes on in memory where the last one ended."""
        return all(x.row_stride == self.lanes * x.lane_stride for x in self.inputs.values())

    def outputs_after_step(self) -> list[tuple[Node, ...]]:
        """Returns the outputs with the new state replaced by the placeholders "after"."""
        step = self.scan.step
        after = dict(zip(step, placeholders("after", len(step)), strict=True))
        return [substitute(output, after) for output in self.scan.outputs]


class Backend(Protocol):
    """A code generator and its device."""

    def chunks(self, launch: Launch) -> int:
        """Returns how many chunks of rows to run at once, for a launch with a parallel form."""

    def source(self, launch: Launch) -> str:
        """Returns the generated code."""

    def compile(self, launch: Launch) -> Callable[[Sequence[Any]], None]:
        """Returns a function that runs the launch on its buffers."""

    def scratch(self, size: int) -> Any:
        """Returns an uninitialised buffer of `size` float64 on the device."""
