"""The named numbers of a step that an objective reads, and how they are found in a mapping.

A name is a key, such as "reward" or "cost", or a key and an index, such as "reward[1]".
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rra_kernels.graph import Node, leaf, leaves, substitute
from rra_kernels.scan import column

MAX_QUANTITIES = 64  # a kernel's compile time grows with each


def quantity(name: str) -> Node:
    """Returns the leaf that stands for the named quantity in a graph."""
    return leaf("quantity", name)


REWARD = quantity("reward")
REWARD_ONLY = ("reward",)
"""The inputs of an objective that names no other quantity."""


def split_name(name: str) -> tuple[str, int | None]:
    """Returns a name's key and index: ("reward", 1) for "reward[1]", ("cost", None) for "cost"."""
    key, _, rest = name.rpartition("[")
    if key and rest.endswith("]") and rest[:-1].isdecimal():
        return key, int(rest[:-1])
    return name, None


def names_in(roots: Iterable[Node]) -> tuple[str, ...]:
    """Returns the names of the quantities that the graphs read, sorted with the reward first.

    Sorting gives equal graphs, such as those of a + b and b + a, one order.
    """

    def order(name: str) -> tuple[bool, str, int, str]:
        key, index = split_name(name)
        return key != "reward", key, -1 if index is None else index, name

    return tuple(sorted((node.label for node in leaves(roots, "quantity")), key=order))


def with_reward_first(names: Iterable[str]) -> list[str]:
    """Returns "reward" and then the other names, once each: the columns of a step's quantities."""
    return list(dict.fromkeys(["reward", *names]))


def column_names(count: int) -> list[str]:
    """Returns a kernel's names for its quantities. A user's own names never enter its source."""
    return [f"rewards{index or ''}" for index in range(count)]


def bound_to_columns(roots: Sequence[Node], keys: Sequence[str]) -> tuple[Node, ...]:
    """Returns the graphs with their quantities read from a kernel's `column_names`.

    `keys` says what each column holds: a quantity, or a whole vector such as "reward".
    """
    inputs = dict(zip(keys, column_names(len(keys)), strict=True))
    loads = {}
    for name in names_in(roots):
        key, index = (name, 0) if name in inputs else split_name(name)
        loads[quantity(name)] = column(inputs[key], index or 0)
    return substitute(roots, loads)


def as_mapping(given: Any) -> Mapping[str, Any]:
    """Returns a mapping of quantities unchanged. Anything else is taken to be the rewards."""
    return given if isinstance(given, Mapping) else {"reward": given}


def as_array(name: str, given: Any) -> Any:
    """Returns a tensor unchanged, and anything else as a NumPy array."""
    if type(given) is np.ndarray or isinstance(given, torch.Tensor):
        return given
    if isinstance(given, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array: say what its gaps hold, with .filled()")
    try:
        return np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is not an array of one shape: {error}") from None


def columns(names: Sequence[str], given: Any) -> list[Any]:
    """Returns the entry of the mapping `given` for each name, without copying an array.

    Where there is no entry "key[i]", it is a view of the last axis of the entry "key".
    """
    if type(given) is np.ndarray and names == REWARD_ONLY:  # often called once an episode
        return [given]
    given = as_mapping(given)
    return [given[name] if name in given else _component(name, given) for name in names]


def _component(name: str, given: Mapping[str, Any]) -> Any:
    key, index = split_name(name)
    if index is None or key not in given:
        raise missing_quantity(name, given)
    vector = as_array(key, given[key])
    if not vector.ndim or index >= vector.shape[-1]:
        raise ValueError(
            f"the objective reads {name}, so {key} needs a last axis of {index + 1} or more, but "
            f"its shape is {list(vector.shape)}"
        )
    return vector[..., index]


def missing_quantity(name: str, keys: Iterable[Any]) -> ValueError:
    """Returns the error for a quantity that is not among the `keys`, with what to write instead."""
    keys, advice = list(keys), ""
    for key in map(str, keys):
        vector, _ = split_name(key)
        if vector == name:
            advice = f". {vector_advice(name)}"
        elif name in vector and not vector.isidentifier():
            advice = f". A key that is not an identifier needs its own quotes: .of({repr(key)!r})"
    shown = ", ".join(map(repr, keys)) or "none"
    return ValueError(f"the objective reads {name!r}, but the keys given are {shown}{advice}")


def common_length(arrays: Mapping[str, Any]) -> int:
    """Returns the number of steps in the quantities' arrays, or raises if they differ in it."""
    lengths = set(map(len, arrays.values()))
    if len(lengths) > 1:
        found = ", ".join(f"{name} has {len(each)}" for name, each in arrays.items())
        raise ValueError(f"the quantities must have the same number of steps, but {found}")
    return lengths.pop()


def vector_advice(name: str) -> str:
    """Returns the sentence for an error where a quantity that must be one number is a vector."""
    return f'For a vector {name}, name its parts, as in total().of("{name}[0] + 2*{name}[1]")'


def label(name: str) -> str:
    """Returns what a message calls the array that holds a quantity."""
    return "rewards" if name == "reward" else name
