"""Every private API of torch that recording uses. If one changes, methods run uncompiled."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_DEPENDS_ON_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Mode(TorchDispatchMode):
    """A context whose `__torch_dispatch__` intercepts each ATen operation, beneath autograd."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import Dynamo, which takes two seconds


def tensors_in(tree: Any) -> list[Tensor]:
    """Returns the tensors in nested tuples, lists and dicts."""
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """Returns the nested containers with `function` applied to each tensor."""
    return tree_map_only(Tensor, function, tree)


def name_of(operation: Any) -> str:
    """Returns an ATen operation's name without its overload: "add_" for `aten.add_.Tensor`."""
    return str(operation.overloadpacket.__name__)


def decompose(operation: Any, args: Any, options: Any) -> Any:
    """Runs torch's definition of the operation in other ones, or returns `NotImplemented`."""
    return operation.decompose(*args, **options)


def is_view(operation: Any) -> bool:
    """Whether the operation only gives a tensor other sizes and strides."""
    return operation.is_view or name_of(operation) == "_unsafe_view" or is_view_in_place(operation)


def is_view_in_place(operation: Any) -> bool:
    """Whether the operation changes its argument's sizes or strides, as `squeeze_` does."""
    return torch.Tag.inplace_view in operation.tags


def is_in_place(operation: Any) -> bool:
    """Whether the operation writes to one of its arguments."""
    return bool(operation._schema.is_mutable)


def depends_on_data(operation: Any, args: Any) -> bool:
    """Whether the operation gives Python a value, or a shape that its tensors' values decide."""
    if operation is torch.ops.aten.index.Tensor:  # which only a mask makes so
        return any(each.dtype in (torch.bool, torch.uint8) for each in tensors_in(args[1]))
    return not _DEPENDS_ON_DATA.isdisjoint(operation.tags)
