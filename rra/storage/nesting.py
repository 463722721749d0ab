"""Splits a nested state into a record for JSON and named tensors, and joins them again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Nest = dict[str, Any]
"""Of tensors, arrays, what JSON can hold, and lists and dicts of those."""

_TENSOR, _ARRAY, _ITEMS = "$tensor", "$array", "$items"


def take_apart(nest: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """Returns the nest with a name in place of each tensor or array, which is added to `tensors`.

    A name is the dotted path from `path`. On the CPU, the tensors are not copies.
    """
    if isinstance(nest, Tensor | np.ndarray):
        while path in tensors:  # a key with a dot can spell another's path
            path += "_"
        if isinstance(nest, Tensor):
            tensors[path] = nest.detach().cpu()
            return {_TENSOR: path}
        tensors[path] = torch.from_numpy(np.require(nest, requirements=["C", "W"]))
        return {_ARRAY: path}
    if isinstance(nest, list | tuple):
        return [take_apart(x, f"{path}.{index}", tensors) for index, x in enumerate(nest)]
    if not isinstance(nest, dict):
        return nest
    record = {key: take_apart(x, f"{path}.{key}", tensors) for key, x in nest.items()}
    if all(isinstance(key, str) and not key.startswith("$") for key in record):
        return record
    return {_ITEMS: list(map(list, record.items()))}  # JSON's keys can only be text


def put_together(record: Any, tensors: dict[str, Tensor]) -> Any:
    """Returns the nest that `take_apart` was given, with lists for tuples."""
    if isinstance(record, list | tuple):
        return [put_together(x, tensors) for x in record]
    if not isinstance(record, dict):
        return record
    if _TENSOR in record:
        return tensors[record[_TENSOR]]
    if _ARRAY in record:
        return tensors[record[_ARRAY]].numpy()
    return {_key(key): put_together(x, tensors) for key, x in record.get(_ITEMS, record.items())}


def _key(key: Any) -> Any:
    return tuple(map(_key, key)) if isinstance(key, list) else key


def prefixed(prefix: str, arrays: dict[str, Any]) -> dict[str, Tensor]:
    """Returns the arrays as tensors, with `prefix` and a dot before each name."""
    return {
        f"{prefix}.{name}": torch.as_tensor(x, device=getattr(x, "device", "cpu"))
        for name, x in arrays.items()
    }


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors whose names begin with `prefix` and a dot, by the rest of their names."""
    return {
        name.removeprefix(f"{prefix}."): x
        for name, x in tensors.items()
        if name.startswith(f"{prefix}.")
    }
