"""The one kind of job that the back ends run: a recurrence down rows, in independent lanes."""

from dataclasses import dataclass

from rra_kernels.graph import Node, leaf

FIRST = leaf("first")
"""True in the row that the scan takes first."""


def column(name: str, component: int = 0) -> Node:
    """Returns the leaf for this row's value in the input `name` [rows, lanes, components]."""
    return leaf("column", (name, component))


def flag(name: str) -> Node:
    """Returns the leaf for whether this row's entry of the input `name` is not zero."""
    return leaf("flag", (name, 0))


def state(index: int) -> Node:
    """Returns the leaf for one component of the state, as the previous step left it."""
    return leaf("state", index)


def states(size: int) -> tuple[Node, ...]:
    return tuple(map(state, range(size)))


@dataclass(frozen=True)
class Scan:
    """A recurrence from the state `initial`: each row computes `outputs` and a new state `step`."""

    initial: tuple[float, ...]
    step: tuple[Node, ...]
    outputs: tuple[tuple[Node, ...], ...]
    """For each output array of [rows, lanes, components], the node of each component."""
    reverse: bool = False
    """Whether to take the rows from the last to the first."""
    window: int | None = None
    """If given, each row's outputs come from a reverse scan of this many rows, from that row on."""

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.step, *(node for output in self.outputs for node in output))
