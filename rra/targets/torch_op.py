"""The batched functions as one torch operator, so that `torch.compile` keeps them in its graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rra.algebra import Aggregator
from rra.algebra.aggregator import BY_HANDLE
from rra.algebra.quantities import columns
from rra.targets import calls


@torch.library.custom_op("rra::batched", mutates_args=())
def _batched(
    function: str, handle: str, lam: float, n_step: int | None, given: Sequence[Tensor | None]
) -> list[Tensor]:
    """`given` holds a tensor for each of the objective's inputs, and then the other INPUTS."""
    objective = BY_HANDLE[handle]
    quantities = dict(zip(objective.inputs, given, strict=False))
    return calls.run(function, objective, lam, n_step, (quantities, *given[len(quantities) :]))


@_batched.register_fake
def _shapes(
    function: str, handle: str, lam: float, n_step: int | None, given: Sequence[Tensor | None]
) -> list[Tensor]:
    forms = [x if x is None else calls.Form(x.dtype, x.shape, x.stride(), x.device) for x in given]
    call = calls.Call(function, BY_HANDLE[handle], lam, n_step, forms)
    return call.allocate()


def _tensor(x: Any) -> Tensor:
    return x.detach() if isinstance(x, Tensor) else torch.as_tensor(x, device="cpu")


def run(
    function: str, objective: Aggregator, lam: float, n_step: int | None, given: Sequence[Any]
) -> list[Any]:
    given = [*columns(objective.inputs, given[0]), *given[1:]]
    tensors = [x if x is None else _tensor(x) for x in given]
    outputs: list[Tensor] = _batched(function, objective.handle, float(lam), n_step, tensors)
    return outputs if isinstance(given[0], Tensor) else [x.numpy() for x in outputs]
