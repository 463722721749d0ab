"""torch's operations in terms of simpler ones, which are recorded in their place.

Each has the name and the arguments of its ATen operation.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rra_kernels.capture.builder import Unsupported

_NO_REDUCTION, _MEAN = 0, 1  # ATen's codes for a loss's `reduction`, where 2 is the sum
_MOST_SCATTERED = 16  # indices along the axis, each of which is compared with every position


def _require_floats(*tensors: Tensor) -> None:
    """Leaves empty tensors to torch, and half precision, which it computes in float32."""
    if not all(x.dtype in (torch.float32, torch.float64) and x.numel() for x in tensors):
        raise Unsupported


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


def _view_backward(view: Any, grad: Tensor, shape: Sequence[int], *where: int) -> Tensor:
    whole = grad.new_zeros(shape)
    view(whole, *where).copy_(grad)
    return whole


def _positions(x: Tensor, dim: int) -> Tensor:
    """Returns 0, 1, ... along the axis `dim`, in a shape that broadcasts against `x`."""
    return torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


def _arg_extreme(extreme: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Returns the first index at which `x` is NaN or equals its `extreme`: amax or amin."""
    if not x.ndim or not x.numel() or (dim is None and keepdim):
        raise Unsupported
    x, dim = (x.flatten(), 0) if dim is None else (x, dim)
    is_best = (x == extreme(x, dim, keepdim=True)) | x.isnan()
    return torch.where(is_best, _positions(x, dim), x.shape[dim] - 1).amin(dim, keepdim)


def _extreme(extreme: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Does `max` or `min`, which along an axis also return the indices."""
    _require_floats(x)
    if dim is None:
        return extreme(x)
    return extreme(x, dim, keepdim), _arg_extreme(extreme, x, dim, keepdim)


def _scatter(add: bool, x: Tensor, dim: int, index: Tensor, source: Any, **reduce: str) -> Tensor:
    """Selects by comparison, so that each element of the result has one writer."""
    if reduce or not x.ndim or not index.numel() > 0 or index.ndim != x.ndim:
        raise Unsupported
    if index.shape[dim] > _MOST_SCATTERED or index.select(dim, 0).shape != x.select(dim, 0).shape:
        raise Unsupported
    if not isinstance(source, Tensor):
        source = x.new_full(index.shape, source)
    elif source.shape != index.shape:
        raise Unsupported
    positions = _positions(x, dim)
    for at, value in zip(torch.split(index, 1, dim), torch.split(source, 1, dim), strict=True):
        x = torch.where(positions == at, x + value if add else value, x)
    return x.contiguous()


def _below_maximum(x: Tensor, dim: int) -> Tensor:
    _require_floats(x)
    return x.contiguous() - x.amax(dim, keepdim=True)


def _softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    weights = _below_maximum(x, dim).exp()
    return weights / weights.sum(dim, keepdim=True)


def _softmax_backward(grad: Tensor, y: Tensor, dim: int, _: Any) -> Tensor:
    _require_floats(y)
    return y * (grad - (grad * y).sum(dim, keepdim=True))


def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    below = _below_maximum(x, dim)
    return below - below.exp().sum(dim, keepdim=True).log()


def _logsumexp(x: Tensor, dims: list[int], keepdim: bool = False) -> Tensor:
    _require_floats(x)
    peak = x.amax(dims, keepdim=True)
    peak = torch.where(peak.isinf(), 0, peak)  # inf - inf would be NaN
    total = (x - peak).exp().sum(dims, keepdim)
    return total.log() + peak.view(total.shape)


def _var(x: Tensor, dims: Any = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    _require_floats(x)
    mean = x.mean(dims, keepdim=True)
    degrees_of_freedom = x.numel() // mean.numel() - (1 if correction is None else correction)
    if degrees_of_freedom <= 0:
        raise Unsupported
    deviations = x - mean
    deviations = deviations - deviations.mean(dims, keepdim=True)  # the first mean's rounding error
    return deviations.square().sum(dims, keepdim).div(degrees_of_freedom)


def _vector_norm(
    x: Tensor, order: float = 2, dims: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    _require_floats(x)
    if dtype or order not in (1, 2, math.inf):
        raise Unsupported
    if order == 2:
        return x.square().sum(dims, keepdim).sqrt()
    return x.abs().sum(dims, keepdim) if order == 1 else x.abs().amax(dims or (), keepdim)


def _huber(error: Tensor, delta: float = 1.0) -> Tensor:
    size = error.abs()
    return torch.where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))


def _smooth_l1(error: Tensor, beta: float = 1.0) -> Tensor:
    return _huber(error, beta) / beta if beta else error.abs()


def _smooth_l1_derivative(error: Tensor, beta: float) -> Tensor:
    if not beta:
        raise Unsupported
    return (error / beta).clamp(-1, 1)


def _loss(of_error: Any, x: Tensor, target: Tensor, reduction: int = _MEAN, *width: float) -> Any:
    _require_floats(x, target)
    losses = of_error(x - target, *width)
    if reduction == _NO_REDUCTION:
        return losses
    return losses.mean() if reduction == _MEAN else losses.sum()


def _loss_backward(
    derivative: Any, grad: Tensor, x: Tensor, target: Tensor, reduction: int, *width: float
) -> Any:
    _require_floats(x, target)
    return derivative(x - target, *width) * (grad / x.numel() if reduction == _MEAN else grad)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "cat": _cat,
    "stack": lambda parts, dim=0: _cat([part.unsqueeze(dim) for part in parts], dim),
    "select_backward": partial(_view_backward, torch.select),
    "slice_backward": partial(_view_backward, torch.ops.aten.slice),
    "argmax": partial(_arg_extreme, torch.amax),
    "argmin": partial(_arg_extreme, torch.amin),
    "max": partial(_extreme, torch.amax),
    "min": partial(_extreme, torch.amin),
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
    "scatter_": lambda x, *args, **options: x.copy_(_scatter(False, x, *args, **options)),
    "scatter_add_": lambda x, *args: x.copy_(_scatter(True, x, *args)),
    "_softmax": _softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda grad, y, dim, _: grad - y.exp() * grad.sum(dim, True),
    "logsumexp": _logsumexp,
    "var": _var,
    "std": lambda *args, **options: _var(*args, **options).sqrt(),
    "linalg_vector_norm": _vector_norm,
    "mse_loss": partial(_loss, torch.square),
    "mse_loss_backward": partial(_loss_backward, lambda error: 2 * error),
    "huber_loss": partial(_loss, _huber),
    "huber_loss_backward": partial(_loss_backward, lambda error, delta: error.clamp(-delta, delta)),
    "smooth_l1_loss": partial(_loss, _smooth_l1),
    "smooth_l1_loss_backward": partial(_loss_backward, _smooth_l1_derivative),
}
