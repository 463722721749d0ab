"""The one kind of job that the back ends run: a recurrence down rows, in independent lanes."""

from dataclasses import dataclass

from rra_kernels.graph import Node, leaf

FIRST = leaf("first")
"""True in the row that the scan takes first."""


def column(name: str, component: int = 0) -> Node:
    """This row's number in the input `name`, an array of [rows, lanes, components]."""
    return leaf("column", (name, component))


def flag(name: str) -> Node:
    """Whether this row's entry of the input `name` is not zero."""
    return leaf("flag", (name, 0))


def state(index: int) -> Node:
    """One number of the state, as the row taken before this one left it."""
    return leaf("state", index)


def states(size: int) -> tuple[Node, ...]:
    return tuple(map(state, range(size)))


@dataclass(frozen=True)
class Scan:
    """In each row, compute `outputs` and replace the state by `step`."""

    initial: tuple[float, ...]
    step: tuple[Node, ...]
    outputs: tuple[tuple[Node, ...], ...]
    """For each output array of [rows, lanes, components], a node a component."""
    reverse: bool = False
    """Take the rows from the last to the first."""
    window: int | None = None
    """Compute each row's outputs from a reverse scan of only this many rows, from that row on."""

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.step, *(node for output in self.outputs for node in output))
