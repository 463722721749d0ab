"""Stand-ins for tensors, which record the torch operations applied to them as a graph."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import torch

from rra_kernels.graph import ONE, ZERO, Node, call, constant


class TraceError(TypeError):
    """A function does something that cannot be compiled."""


def number(value: Any) -> Node:
    """Returns the node of a symbol or a scalar. A condition counts as 1 or 0."""
    if isinstance(value, Symbol):
        value = value.node
    if isinstance(value, Node):
        return call("where", value, ONE, ZERO) if value.is_condition else value
    if isinstance(value, torch.Tensor | np.ndarray | np.generic) and math.prod(value.shape) == 1:
        value = value.item()
    if isinstance(value, Real):
        return constant(float(value))
    raise TraceError(
        f"expected one number, not a {type(value).__name__}: keep each statistic as a number of "
        "its own, in a tuple"
    )


def _condition(value: Any) -> Node:
    node = value.node if isinstance(value, Symbol) else value
    if isinstance(node, Node) and node.is_condition:
        return node
    return call("ne", number(value), ZERO)


def apply(op: str, *operands: Any) -> "Symbol":
    """Returns the graph operation `op` on symbols, nodes or scalars."""
    if op == "where":
        test, yes, no = operands
        return Symbol(call(op, _condition(test), number(yes), number(no)))
    return Symbol(call(op, *map(_condition if op in ("and", "or", "not") else number, operands)))


def _unary(op: str) -> Callable[[Any], "Symbol"]:
    return lambda x: apply(op, x)


def _binary(op: str) -> Callable[[Any, Any], "Symbol"]:
    return lambda x, y: apply(op, x, y)


def _swapped(op: str) -> Callable[[Any, Any], "Symbol"]:
    return lambda x, y: apply(op, y, x)


def _power(base: Any, exponent: Any) -> "Symbol":
    """Returns the power, as products if it is whole, so that `r ** 2` equals `r * r`."""
    power = number(exponent).label if number(exponent).op == "constant" else math.nan
    if power == 0.5:
        return apply("sqrt", base)
    if not (power.is_integer() and abs(power) <= 64):
        return apply("pow", base, exponent)
    if power < 0:
        return apply("div", 1, _power(base, -power))
    if power == 0:
        return Symbol(ONE)
    half = _power(base, power // 2)
    return apply("mul", apply("mul", half, half), base if power % 2 else 1)


def _refusal(what: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise TraceError(f"{what} cannot be compiled: write {instead}")

    return refuse


class Symbol:
    """One number of a computation that is being traced."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    __add__, __radd__ = _binary("add"), _swapped("add")
    __sub__, __rsub__ = _binary("sub"), _swapped("sub")
    __mul__, __rmul__ = _binary("mul"), _swapped("mul")
    __truediv__, __rtruediv__ = _binary("div"), _swapped("div")
    __lt__, __gt__ = _binary("lt"), _swapped("lt")
    __le__, __ge__ = _binary("le"), _swapped("le")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __and__, __rand__ = _binary("and"), _swapped("and")
    __or__, __ror__ = _binary("or"), _swapped("or")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")
    __pow__ = _power

    def __pos__(self) -> "Symbol":
        return self

    def __rpow__(self, base: Any) -> "Symbol":
        return _power(base, self)

    __bool__ = _refusal(
        "Python's `if`, `and`, `or`, `not`, `max`, `min` or `sorted` on a reward or a statistic",
        "torch.where(condition, a, b), &, |, ~, torch.maximum or torch.minimum",
    )
    __float__ = __int__ = __index__ = _refusal(
        "`float`, `int` or a `math` function on a reward or a statistic",
        "the torch function, such as torch.sqrt for math.sqrt",
    )
    __floordiv__ = __rfloordiv__ = _refusal("`//`", "torch.floor(a / b)")
    __mod__ = __rmod__ = _refusal("`%`", "a - b * torch.floor(a / b)")
    __getitem__ = _refusal("indexing a single number", "init as a tuple, to get a tuple `s`")

    def __getattr__(self, name: str) -> Any:
        if name == "dtype":
            return torch.float64
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("float", "double", "clone", "detach"):
            return lambda *_, **__: Symbol(number(self))
        if name == "to":
            return lambda dtype: _cast(self, dtype)
        if name == "where":
            return lambda condition, other: apply("where", condition, self, other)
        return lambda *args, **options: call_named(name, self, *args, **options)

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, args: Any = (), options: Any = None
    ) -> "Symbol":
        return call_named(function.__name__, *args, **(options or {}))

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> "Symbol":
        return call_named(function.__name__, *args, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, _: str, *args: Any, **options: Any) -> "Symbol":
        return call_named(ufunc.__name__, *args, **options)


def _cast(x: Symbol, dtype: Any) -> Symbol:
    if isinstance(dtype, torch.dtype) and not dtype.is_floating_point:
        raise TraceError(f"`to({dtype})` cannot be compiled: write torch.floor(x), or x != 0")
    return Symbol(number(x))


def _clamp(x: Any, min: Any = None, max: Any = None) -> Symbol:
    raised = apply("maximum", x, -math.inf if min is None else min)
    return apply("minimum", raised, math.inf if max is None else max)


def _relu(x: Any, inplace: bool = False) -> Symbol:
    return apply("maximum", x, 0)


_SAME_NAME_UNARY = ("abs", "neg", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
_SAME_NAME_BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", "logaddexp")
FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    **{name: _unary(name) for name in (*_SAME_NAME_UNARY, "floor")},
    **{name: _binary(name) for name in (*_SAME_NAME_BINARY, "lt", "le", "eq", "ne")},
    "gt": _swapped("lt"),
    "ge": _swapped("le"),
    "logical_and": _binary("and"),
    "logical_or": _binary("or"),
    "logical_not": _unary("not"),
    "where": lambda condition, x, y: apply("where", condition, x, y),
    "pow": _power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "ceil": lambda x: -(-x).floor(),
    "sign": lambda x: (x > 0) - (x < 0),
    "clamp": _clamp,
    "clamp_min": _binary("maximum"),
    "clamp_max": _binary("minimum"),
    "relu": _relu,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "softplus": lambda x: apply("logaddexp", x, 0),
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "zeros_like": lambda x: Symbol(ZERO),
    "ones_like": lambda x: Symbol(ONE),
    "full_like": lambda x, fill_value: Symbol(number(fill_value)),
}
_ALIASES = {
    "max": "maximum",
    "min": "minimum",
    "clip": "clamp",
    "absolute": "abs",
    "negative": "neg",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_REDUCTIONS = ("stack", "cat", "sort", "topk", "sum", "mean", "prod", "cumsum", "logsumexp")


def call_named(name: str, *args: Any, **options: Any) -> Symbol:
    """Traces a call of the torch or NumPy function `name`."""
    function = FUNCTIONS.get(_ALIASES.get(name, name))
    if function is None:
        advice = (
            "keep each statistic as a number of its own, in a tuple, and combine them with +, *, "
            "torch.maximum and torch.minimum"
            if name in _REDUCTIONS
            else f"write it with operators and torch.{{{', '.join(sorted(FUNCTIONS))}}}"
        )
        raise TraceError(f"`{name}` cannot be compiled: {advice}")
    return function(*args, **options)
