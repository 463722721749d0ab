"""Plain evaluation of graphs and scans: slow, short, and what the kernels must agree with."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rra_kernels.graph import Node, ordered
from rra_kernels.scan import FIRST, Scan, states

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "pow")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}


class Function:
    """Graphs as a function of `parameters`, on NumPy arrays or, differentiably, on tensors."""

    def __init__(self, parameters: Iterable[Node], roots: Iterable[Node]) -> None:
        parameters, roots = list(parameters), list(roots)
        given = set(parameters)
        nodes = [node for node in ordered(roots) if node not in given]
        constants = [node for node in nodes if node.op == "constant"]
        operations = [node for node in nodes if node.op != "constant"]
        slots = {node: slot for slot, node in enumerate([*parameters, *constants, *operations])}
        self._constants = [node.label for node in constants]
        self._operations = [(node.op, [slots[arg] for arg in node.args]) for node in operations]
        self._results = [slots[root] for root in roots]

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        tensor = next((x for x in arguments if isinstance(x, torch.Tensor)), None)
        if tensor is None:
            with np.errstate(all="ignore"):
                given = [np.asarray(x) for x in arguments]
                return self._run(np, given + [np.float64(x) for x in self._constants])
        numbers = (*arguments, *self._constants)
        return self._run(
            torch, [x if isinstance(x, torch.Tensor) else tensor.new_full((), x) for x in numbers]
        )

    def _run(self, library: Any, values: list[Any]) -> tuple[Any, ...]:
        for op, slots in self._operations:
            function = _OPERATORS.get(op) or getattr(library, op)
            values.append(function(*[values[slot] for slot in slots]))
        return tuple(values[slot] for slot in self._results)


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
