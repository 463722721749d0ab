"""Evaluates graphs operation by operation, with no compiling."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from rra_kernels.graph import Node, ordered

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
        make = partial(tensor.new_full, dtype=None if tensor.is_floating_point() else torch.float64)
        return self._run(
            torch, [x if isinstance(x, torch.Tensor) else make((), x) for x in numbers]
        )

    def _run(self, library: Any, values: list[Any]) -> tuple[Any, ...]:
        for op, slots in self._operations:
            function = _OPERATORS.get(op) or getattr(library, op)
            values.append(function(*[values[slot] for slot in slots]))
        return tuple(values[slot] for slot in self._results)
