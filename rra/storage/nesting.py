"""A nest of dictionaries, as a record for JSON and the arrays that are taken out of it."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

Nest = dict[str, Any]
"""Of arrays, and of what JSON can hold. No key has a dot."""


def take_apart(nest: Nest, path: str) -> tuple[Nest, dict[str, Tensor]]:
    """The tensors share the arrays' memory, and are named by their paths."""
    record: Nest = {}
    tensors: dict[str, Tensor] = {}
    for name, value in nest.items():
        if isinstance(value, dict):
            record[name], inner = take_apart(value, f"{path}.{name}")
            tensors |= inner
        elif isinstance(value, np.ndarray):
            tensors[f"{path}.{name}"] = torch.from_numpy(np.require(value, requirements=["C", "W"]))
        else:
            record[name] = value
    return record, tensors


def put_together(record: Nest, tensors: dict[str, Tensor], path: str) -> Nest:
    nest = copy.deepcopy(record)
    for name, tensor in tensors.items():
        if name.startswith(f"{path}."):
            *outer, last = name.removeprefix(f"{path}.").split(".")
            place = nest
            for key in outer:
                place = place[key]
            place[last] = tensor.numpy()
    return nest


def prefixed(prefix: str, arrays: dict[str, Any]) -> dict[str, Tensor]:
    return {
        f"{prefix}.{name}": torch.as_tensor(x, device=getattr(x, "device", "cpu"))
        for name, x in arrays.items()
    }


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{prefix}."): x
        for name, x in tensors.items()
        if name.startswith(f"{prefix}.")
    }
