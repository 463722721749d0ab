"""torch's elementwise operations, as graphs in the few that the SIMD emitter has."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rra_kernels.capture.builder import Unsupported
from rra_kernels.capture.loops import cast, typed
from rra_kernels.graph import ONE, ZERO, Node, reduce
from rra_kernels.lowering import lower
from rra_kernels.symbols import FUNCTIONS, Symbol, apply, number

_where = FUNCTIONS["where"]


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode:
        raise Unsupported
    return apply("div", x, y)


def _nan_to_num(x: Symbol, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Symbol:
    if posinf is None or neginf is None:
        raise Unsupported
    finite = _where(x == math.inf, posinf, _where(x == -math.inf, neginf, x))
    return _where(x.isnan(), nan or 0, finite)


def _softplus(x: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    return _where(x * beta > threshold, x, (x * beta).exp().log1p() / beta)


def _filled(value: float) -> Callable[..., Any]:
    return lambda *_, **__: value


POINTWISE: dict[str, Callable[..., Any]] = {
    **{name: FUNCTIONS[name] for name in FUNCTIONS.keys() - {"relu"}},
    "relu": lambda x: x.relu(),
    "add": lambda x, y, alpha=1: x + apply("mul", alpha, y),
    "sub": lambda x, y, alpha=1: x - apply("mul", alpha, y),
    "rsub": lambda x, y, alpha=1: y - alpha * x,
    "div": _divide,
    "fmod": lambda x, y: apply("fmod", x, y),
    "round": lambda x: apply("rint", x),
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "addcdiv": lambda x, y, z, value=1: x + value * y / z,
    "sgn": FUNCTIONS["sign"],
    "nan_to_num": _nan_to_num,
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "softplus": _softplus,
    "softplus_backward": lambda grad, x, beta, threshold: (
        grad * _where(x * beta > threshold, 1, (x * beta).sigmoid())
    ),
    "silu": lambda x: x * x.sigmoid(),
    "silu_backward": lambda grad, x: grad * x.sigmoid() * (1 + x * (1 - x.sigmoid())),
    "leaky_relu": lambda x, leak=0.01: _where(x > 0, x, leak * x),
    "leaky_relu_backward": lambda grad, x, leak, _: _where(x > 0, grad, leak * grad),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "threshold_backward": lambda grad, x, threshold: _where(x <= threshold, 0, grad),
    **dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], _filled(0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], _filled(1)),
    **dict.fromkeys(["fill", "full", "full_like", "copy"], lambda _, x, *__, **___: x),
    **dict.fromkeys(["clone", "_to_copy", "scalar_tensor"], lambda x, **_: x),
    "new_full": lambda _, __, x, **___: x,
}
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne", "isnan", "isinf", "isfinite"})
COMPARISONS |= {"logical_and", "logical_or", "logical_not"}
_COMPUTED_AS_FLOATS = {"abs", "ceil", "floor", "round", "pow", "nan_to_num"}


def is_exact_on_integers(name: str, args: Sequence[Any]) -> bool:
    """Whether a loop gives torch's result on int64, although graphs hold constants as float64."""
    if name == "fmod" and (isinstance(args[1], torch.Tensor) or args[1] < 1):
        return False  # the CPU's remainder by 0 would end the process
    return name not in _COMPUTED_AS_FLOATS and all(abs(x) < 2**53 for x in args if type(x) is int)


def graph_of(value: Any, dtype: str) -> Node:
    """Returns a number, or a symbol over loads, as a typed graph that computes in `dtype`."""

    def give_type(node: Node, args: list[Node]) -> Node:
        if node.op == "load":
            return node
        if node.op == "constant":
            return typed("constant", dtype, number=node.label)
        if node.op == "ne" and args[0].label.dtype == "bool" and node.args[1] == ZERO:
            return args[0]
        if node.op in ("and", "or", "not"):
            return typed(node.op, "bool", *args)
        if node.op == "where":
            if node.args[1:] == (ONE, ZERO):
                return args[0]  # a condition that was counted as a number
            return typed("where", dtype, args[0], *(cast(x, dtype) for x in args[1:]))
        return typed(
            node.op, "bool" if node.is_condition else dtype, *(cast(x, dtype) for x in args)
        )

    return reduce(lower([number(value)], keep=("pow", "tanh")), give_type)[0]


def common_dtype(operands: list[Any]) -> torch.dtype:
    """Returns the type in which torch compares the operands."""
    dtype = torch.result_type(operands[0], operands[-1])
    return torch.int64 if dtype == torch.bool else dtype
