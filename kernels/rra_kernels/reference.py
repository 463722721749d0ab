"""Plain evaluation of scans: slow, short, and what the kernels must agree with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rra_kernels.function import Function
from rra_kernels.graph import Node, ordered
from rra_kernels.scan import FIRST, Scan, states


def run(
    scan: Scan, inputs: Mapping[str, NDArray[Any]], start: NDArray[Any] | None = None
) -> list[NDArray[np.float64]]:
    """The outputs of `scan` on arrays of [rows, lanes, components], from `start` [lanes, size]."""
    rows, lanes, _ = next(iter(inputs.values())).shape
    size = len(scan.initial)
    loads = [node for node in ordered(scan.roots) if node.op in ("column", "flag")]
    step = Function([FIRST, *states(size), *loads], scan.roots)

    def load(node: Node, row: int) -> Any:
        name, component = node.label
        return inputs[name][row, :, component].astype(bool if node.op == "flag" else np.float64)

    def walk(order: range, results: NDArray[np.float64]) -> None:
        carried = scan.initial if start is None else tuple(start.T)
        for row in order:
            values = step(row == order[0], *carried, *[load(node, row) for node in loads])
            carried = values[:size]
            for index, value in enumerate(values[size:]):
                results[row, :, index] = value

    widths = [len(output) for output in scan.outputs]
    results = np.empty((rows, lanes, sum(widths)))
    if scan.window is None:
        walk(range(rows)[::-1] if scan.reverse else range(rows), results)
    else:
        for row in range(rows):  # later windows mend the rows that this one passes through
            walk(range(rows)[row : row + scan.window][::-1], results)
    return np.split(results, np.cumsum(widths)[:-1], axis=2)
