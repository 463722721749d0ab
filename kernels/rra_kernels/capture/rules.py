"""Lowers torch's operations to loops. One without a rule or a decomposition is left to torch."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from rra_kernels.capture.builder import LoopBuilder, Unsupported, dtype_of
from rra_kernels.capture.loops import cast, typed
from rra_kernels.capture.pointwise import (
    COMPARISONS,
    POINTWISE,
    common_dtype,
    graph_of,
    is_exact_on_integers,
)
from rra_kernels.symbols import Symbol

_FEWEST_ROWS_TO_TRANSPOSE = 8
_LARGEST_FACTOR = 1 << 21  # elements; past the caches, torch's blocked product is the better


class Recording(Protocol):
    """What a rule needs of the `Recorder`."""

    def loop_over(self, target: Tensor) -> LoopBuilder: ...

    def temporary(self, like: Tensor) -> Tensor: ...


def _pointwise(name: str, recorder: Recording, result: Tensor, *args: Any, **options: Any) -> None:
    loop = recorder.loop_over(result)
    dtype = "int64" if loop.dtype == "bool" else loop.dtype
    if name in COMPARISONS:
        dtype = dtype_of(result.new_empty(0, dtype=common_dtype(list(args))))
    if dtype == "int64" and not is_exact_on_integers(name, args):
        raise Unsupported
    if name.startswith("new_"):
        args = None, *args[1:]
    operands = [Symbol(loop.load(x)) if isinstance(x, Tensor) else x for x in args]
    try:
        value = POINTWISE[name](*operands, **options)
    except TypeError:  # an overload that is rarely used
        raise Unsupported from None
    loop.store(graph_of(value, dtype))


def _bitwise(name: str, recorder: Recording, result: Tensor, *args: Any) -> None:
    if result.dtype != torch.bool:
        raise Unsupported
    _pointwise(f"logical_{name}", recorder, result, *args)


def _reduce(
    name: str, recorder: Recording, result: Tensor, x: Tensor, dims: Any = None, *_: Any, **__: Any
) -> None:
    """Does a sum, mean, amax or amin, if the axes `dims` can be viewed as one."""
    dims = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    reduced = sorted(
        {dim % x.ndim for dim in dims if x.ndim}, key=x.stride().__getitem__, reverse=True
    )
    kept = [dim for dim in range(x.ndim) if dim not in reduced]
    length = math.prod(x.shape[dim] for dim in reduced)
    if not length:
        raise Unsupported
    try:
        x = x.permute([*kept, *reduced]).view(*(x.shape[dim] for dim in kept), length)
    except RuntimeError:
        raise Unsupported from None
    loop = recorder.loop_over(result.view(x.shape[:-1]))
    dtype = "float32" if loop.dtype == "bool" else loop.dtype
    value = loop.load(x, reduced=True)
    value = cast(cast(value, "bool") if loop.dtype == "bool" else value, dtype)
    if length != 1:
        value = typed("sum" if name == "mean" else name, dtype, value, number=length)
    if name == "mean":
        value = typed("div", dtype, value, typed("constant", dtype, number=length))
    loop.store(value)


def _matmul(recorder: Recording, result: Tensor, *args: Tensor, **scales: Any) -> None:
    """Does `mm` or `addmm`, as a sum over the inner axis."""
    *bias, left, right = args
    if scales or not 0 < right.numel() <= _LARGEST_FACTOR:
        raise Unsupported
    if right.stride(1) > 1 and min(result.shape) >= _FEWEST_ROWS_TO_TRANSPOSE:
        original, right = right, recorder.temporary(right)
        _pointwise("clone", recorder, right, original)
    loop, dtype = recorder.loop_over(result), dtype_of(result)
    factors = loop.load(left[:, None], reduced=True), loop.load(right.T, reduced=True)
    value = typed("mul", dtype, *factors)
    if len(right) != 1:
        value = typed("sum", dtype, value, number=len(right))
    loop.store(typed("add", dtype, value, loop.load(bias[0])) if bias else value)


def _first_axis(table: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """Returns the one index tensor of `table[indices]`, which must index the first axis."""
    index, *others = indices
    if others or index is None or index.dtype != torch.int64 or not table.numel():
        raise Unsupported
    return index


def _index(recorder: Recording, result: Tensor, table: Tensor, indices: Any) -> None:
    loop = recorder.loop_over(result)
    loop.store(loop.row(table, _first_axis(table, indices)))


def _index_put(
    recorder: Recording,
    result: Tensor,
    table: Tensor,
    indices: Any,
    values: Tensor,
    add: bool = False,
) -> None:
    if add or result is not table:
        raise Unsupported
    index = _first_axis(table, indices)
    loop = recorder.loop_over(table.new_empty((*index.shape, *table.shape[1:])))
    loop.store(loop.load(values), loop.row(table, index))


def _gather(
    recorder: Recording, result: Tensor, table: Tensor, dim: int, index: Tensor, **_: bool
) -> None:
    if not table.ndim or index.ndim != table.ndim or index.dtype != torch.int64:
        raise Unsupported
    loop = recorder.loop_over(result)
    first = table.narrow(dim, 0, 1)[tuple(map(slice, index.shape))]
    loop.store(loop.load(first, loop.offset(index, table, dim)))


RULES: dict[str, Callable[..., None]] = {
    **{name: partial(_pointwise, name) for name in POINTWISE},
    **{f"bitwise_{name}": partial(_bitwise, name) for name in ("and", "or", "not")},
    **{name: partial(_reduce, name) for name in ("sum", "mean", "amax", "amin")},
    "any": partial(_reduce, "amax"),
    "all": partial(_reduce, "amin"),
    **dict.fromkeys(["mm", "addmm"], _matmul),
    **dict.fromkeys(["empty", "empty_like", "new_empty"], lambda *_, **__: None),
    "gather": _gather,
    "index": _index,
    "index_put": _index_put,
}
"""Each is called as `rule(recorder, result, *arguments)`. In place, the result is `self`."""

CONSTANTS = frozenset({"arange", "lift_fresh"})
"""Operations that give the same values at each call. `torch.tensor` ends in `lift_fresh`."""
