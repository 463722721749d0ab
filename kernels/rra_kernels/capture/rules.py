"""The loops that do each of torch's operations. One that has no rule is left to torch."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from rra_kernels.capture.loops import cast, typed
from rra_kernels.capture.pointwise import (
    COMPARISONS,
    POINTWISE,
    common_dtype,
    graph_of,
    is_exact_on_integers,
)
from rra_kernels.capture.sites import Site, Unsupported, dtype_of
from rra_kernels.symbols import Symbol

_FEWEST_ROWS_TO_TRANSPOSE = 8
_LARGEST_FACTOR = 1 << 21  # elements; past the caches, torch's blocked product is the better


class Recording(Protocol):
    def site(self, target: Tensor) -> Site: ...

    def temporary(self, like: Tensor) -> Tensor: ...


def _pointwise(name: str, to: Recording, result: Tensor, *args: Any, **options: Any) -> None:
    site = to.site(result)
    dtype = "int64" if site.dtype == "bool" else site.dtype
    if name in COMPARISONS:
        dtype = dtype_of(result.new_empty(0, dtype=common_dtype(list(args))))
    if dtype == "int64" and not is_exact_on_integers(name, args):
        raise Unsupported
    if name.startswith("new_"):
        args = None, *args[1:]
    operands = [Symbol(site.load(x)) if isinstance(x, Tensor) else x for x in args]
    try:
        value = POINTWISE[name](*operands, **options)
    except TypeError:  # an overload that is rarely used
        raise Unsupported from None
    site.store(graph_of(value, dtype))


def _bitwise(name: str, to: Recording, result: Tensor, *args: Any) -> None:
    if result.dtype != torch.bool:
        raise Unsupported
    _pointwise(f"logical_{name}", to, result, *args)


def _reduce(
    name: str, to: Recording, result: Tensor, x: Tensor, dims: Any = None, *_: Any, **__: Any
) -> None:
    dims = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    reduced = sorted(
        {dim % x.ndim for dim in dims if x.ndim}, key=x.stride().__getitem__, reverse=True
    )
    kept = [dim for dim in range(x.ndim) if dim not in reduced]
    length = math.prod(x.shape[dim] for dim in reduced)
    if not length:
        raise Unsupported
    try:
        x = x.permute(*kept, *reduced).view(*(x.shape[dim] for dim in kept), length)
    except (RuntimeError, TypeError):
        raise Unsupported from None
    site = to.site(result.view(x.shape[:-1]))
    dtype = "float32" if site.dtype == "bool" else site.dtype
    value = site.load(x, reduced=True)
    value = cast(cast(value, "bool") if site.dtype == "bool" else value, dtype)
    if length != 1:
        value = typed("sum" if name == "mean" else name, dtype, value, number=length)
    if name == "mean":
        value = typed("div", dtype, value, typed("constant", dtype, number=length))
    site.store(value)


def _product(to: Recording, result: Tensor, *args: Tensor, **scales: Any) -> None:
    *bias, left, right = args
    if scales or not 0 < right.numel() <= _LARGEST_FACTOR:
        raise Unsupported
    if right.stride(1) > 1 and min(result.shape) >= _FEWEST_ROWS_TO_TRANSPOSE:
        original, right = right, to.temporary(right)
        _pointwise("clone", to, right, original)
    site, dtype = to.site(result), dtype_of(result)
    factors = site.load(left[:, None], reduced=True), site.load(right.T, reduced=True)
    value = typed("mul", dtype, *factors)
    if len(right) != 1:
        value = typed("sum", dtype, value, number=len(right))
    site.store(typed("add", dtype, value, site.load(bias[0])) if bias else value)


def _first_axis(table: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    index, *others = indices
    if others or index is None or index.dtype != torch.int64 or not table.numel():
        raise Unsupported
    return index


def _index(to: Recording, result: Tensor, table: Tensor, indices: Any) -> None:
    site = to.site(result)
    site.store(site.row(table, _first_axis(table, indices)))


def _index_put(
    to: Recording, result: Tensor, table: Tensor, indices: Any, values: Tensor, add: bool = False
) -> None:
    if add or result is not table:
        raise Unsupported
    index = _first_axis(table, indices)
    site = to.site(table.new_empty((*index.shape, *table.shape[1:])))
    site.store(site.load(values), site.row(table, index))


RULES: dict[str, Callable[..., None]] = {
    **{name: partial(_pointwise, name) for name in POINTWISE},
    **{f"bitwise_{name}": partial(_bitwise, name) for name in ("and", "or", "not")},
    **{name: partial(_reduce, name) for name in ("sum", "mean", "amax", "amin")},
    "any": partial(_reduce, "amax"),
    "all": partial(_reduce, "amin"),
    **dict.fromkeys(["mm", "addmm"], _product),
    **dict.fromkeys(["empty", "empty_like", "new_empty"], lambda *_, **__: None),
    "index": _index,
    "index_put": _index_put,
}
"""`rule(recording, result, *arguments)`, where an operation in place has `self` as its result."""

CONSTANTS = frozenset({"arange", "lift_fresh"})
"""Their values need not be worked out again. `torch.tensor` ends in `lift_fresh`."""


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    if len({part.ndim for part in parts}) > 1 or (
        parts[0].ndim > 3 and not parts[0].is_contiguous()
    ):
        raise Unsupported  # an empty part of another rank, or a result with its channels last
    shape, start = list(parts[0].shape), 0
    shape[dim] = sum(part.shape[dim] for part in parts)
    dtype = parts[0].dtype
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    result = parts[0].new_empty(shape, dtype=dtype)
    for part in parts:
        result.narrow(dim, start, part.shape[dim]).copy_(part)
        start += part.shape[dim]
    return result


def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    if x.itemsize < 4 or not x.numel():  # torch works these out in float32
        raise Unsupported
    below = x - x.amax(dim, keepdim=True)
    return below - below.exp().sum(dim, keepdim=True).log()


def _first_best(extreme: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if not x.ndim or not x.numel() or (dim is None and keepdim):
        raise Unsupported
    x, dim = (x.flatten(), 0) if dim is None else (x, dim % x.ndim)
    places = torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - 1 - dim))
    best = (x == extreme(x, dim, keepdim=True)) | x.isnan()
    return torch.where(best, places, len(places) - 1).amin(dim, keepdim)


def _spread(view: Any, slope: Tensor, shape: Sequence[int], *where: int) -> Tensor:
    """The gradient of a view."""
    whole = slope.new_zeros(shape)
    view(whole, *where).copy_(slope)
    return whole


COMPOSITES: dict[str, Callable[..., Tensor]] = {
    "cat": _cat,
    "stack": lambda parts, dim=0: _cat([part.unsqueeze(dim) for part in parts], dim),
    "argmax": partial(_first_best, torch.amax),
    "argmin": partial(_first_best, torch.amin),
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda slope, y, dim, _: slope - y.exp() * slope.sum(dim, True),
    "select_backward": partial(_spread, torch.select),
    "slice_backward": partial(_spread, torch.ops.aten.slice),
}
"""Written in other operations, which are recorded in their place."""
