"""Every private part of torch that recording leans on. If one changes, methods run uncompiled."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_DEPENDS_ON_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Mode(TorchDispatchMode):
    """Sees each of torch's operations, beneath autograd."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares its import, of two seconds


def tensors_in(tree: Any) -> list[Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return tree_map_only(Tensor, function, tree)


def is_in_place(operation: Any) -> bool:
    return bool(operation._schema.is_mutable)


def depends_on_data(operation: Any, args: Any) -> bool:
    """Whether the operation gives Python a value, or a shape that its tensors' values decide."""
    if operation is torch.ops.aten.index.Tensor:  # which only a mask makes so
        return any(each.dtype in (torch.bool, torch.uint8) for each in tensors_in(args[1]))
    return not _DEPENDS_ON_DATA.isdisjoint(operation.tags)
