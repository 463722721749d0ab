"""Plain evaluation of scans, in NumPy or torch: slow, short, and what the kernels must agree with.

It also stands in for a kernel that cannot be compiled.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rra_kernels.function import Function
from rra_kernels.graph import Node, ordered
from rra_kernels.scan import FIRST, Scan, column, states


def _float64(values: Any) -> Any:
    """Returns the values as float64: a tensor if they are on a GPU, and else a NumPy array."""
    if not isinstance(values, torch.Tensor):
        return np.asarray(values, np.float64)
    values = values.detach().double()
    return values.numpy() if values.is_cpu else values


def _full(like: Any, shape: tuple[int, ...], value: float) -> Any:
    if isinstance(like, torch.Tensor):
        return like.new_full(shape, value)
    return np.full(shape, value, np.float64)


def _fill(output: Any, values: Any) -> None:
    if isinstance(output, torch.Tensor) and isinstance(values, np.ndarray):
        values = torch.from_numpy(values)
    with np.errstate(over="ignore"):
        output[...] = values.reshape(output.shape)


def run(scan: Scan, inputs: Mapping[str, Any], start: Any = None) -> list[Any]:
    """Returns float64 outputs for inputs [rows, lanes, components] and a start [lanes, size]."""
    inputs = {name: _float64(x) for name, x in inputs.items()}
    like, size = next(iter(inputs.values())), len(scan.initial)
    rows, lanes, _ = like.shape
    loads = [node for node in ordered(scan.roots) if node.op in ("column", "flag")]
    step = Function([*states(size), FIRST, *loads], scan.roots)
    outputs = [_full(like, (rows, lanes, len(output)), 0) for output in scan.outputs]
    columns = [output[..., index] for output in outputs for index in range(output.shape[-1])]
    initial = [_full(like, (), x) for x in scan.initial] if start is None else list(start.T)

    def load(node: Node, row: int) -> Any:
        name, component = node.label
        values = inputs[name][row, :, component]
        return values != 0 if node.op == "flag" else values

    def walk(order: range) -> None:
        carried: Sequence[Any] = initial
        for row in order:
            first = _full(like, (), row) == order[0]
            values = step(*carried, first, *[load(node, row) for node in loads])
            carried = values[:size]
            for stored, value in zip(columns, values[size:], strict=True):
                stored[row] = value

    if scan.window is None:
        walk(range(rows)[::-1] if scan.reverse else range(rows))
    else:
        for row in range(rows):  # later windows overwrite the rows that this one passes through
            walk(range(rows)[row : row + scan.window][::-1])
    return outputs


def run_on_buffers(
    scan: Scan, names: Sequence[str], shape: tuple[int, int], buffers: Sequence[Any]
) -> None:
    """Stands in for `Plan.run`. The first buffers are the inputs `names`; `shape` is [T, B]."""
    inputs = {name: x.reshape(*shape, -1) for name, x in zip(names, buffers, strict=False)}
    others = buffers[len(names) :]
    start = others[-1].reshape(shape[1], -1) if others[len(scan.outputs) :] else None
    for output, values in zip(others, run(scan, inputs, start), strict=False):
        _fill(output, values)


def fold_episodes(
    step: Sequence[Node], names: Sequence[str], _: Any, inputs: Any, edges: Any, table: Any
) -> None:
    """Stands in for a back end's `folder`: folds each episode into its row of `table`."""
    update = Function([*map(column, names), *states(len(step))], step)
    inputs, lengths = list(map(_float64, inputs)), edges[1:] - edges[:-1]
    for back in range(1, int(lengths.max()) + 1):
        going = lengths >= back
        after = update(*(x[edges[1:][going] - back] for x in inputs), *table[going].T)
        for index, values in enumerate(after):
            table[going, index] = values


def shift_episodes(_: Any, rewards: Any, edges: Any, amounts: Any, out: Any) -> None:
    """Stands in for a back end's `shifter`: adds each episode's amount to its rewards."""
    repeat = np.repeat if isinstance(amounts, np.ndarray) else torch.repeat_interleave
    _fill(out, _float64(rewards) + repeat(amounts, edges[1:] - edges[:-1]))
