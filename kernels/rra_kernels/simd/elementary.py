"""exp, log and tanh as graphs of arithmetic, accurate to a few units in the last place.

LLVM would otherwise call the C library once for each lane. Besides arithmetic, the graphs use three
operations on a float's bits, which the emitter provides: `two_to`, `exponent` and `significand`.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from rra_kernels import lowering
from rra_kernels.graph import Node, leaf
from rra_kernels.symbols import FUNCTIONS, Symbol, apply

ARGUMENT = leaf("argument")

# log 2 in two parts. The first has few bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.12194440054690582768e-4
_EXP_TERMS = {"float32": 7, "float64": 13}
_LOG_TERMS = {"float32": 5, "float64": 11}
_where = FUNCTIONS["where"]


def _polynomial(x: Symbol, coefficients: list[Any]) -> Any:
    """Returns the sum of `coefficients[k] * x**k` by Estrin's scheme, whose latency is low."""
    while len(coefficients) > 1:
        pairs = [coefficients[k : k + 2] for k in range(0, len(coefficients), 2)]
        coefficients = [pair[1] * x + pair[0] if pair[1:] else pair[0] for pair in pairs]
        x = x * x
    return coefficients[0]


def _round(x: Symbol, dtype: str) -> Any:
    """Returns the integer nearest to a small x, by adding a number too large to have a fraction."""
    large = 1.5 * 2 ** np.finfo(dtype).nmant
    return (x + large) - large


def _reduce_range(x: Symbol, dtype: str) -> tuple[Any, Any]:
    """Returns an integer n and a small p with exp(x) = 2^n (1 + p)."""
    n = _round(x * (1 / math.log(2)), dtype)
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    taylor = [1 / math.factorial(k + 1) for k in range(_EXP_TERMS[dtype])]
    return n, rest * _polynomial(rest, taylor)


def _exp(x: Symbol, dtype: str) -> Any:
    info = np.finfo(dtype)
    underflow, overflow = info.minexp - info.nmant - 2, info.maxexp + 1
    n, p = _reduce_range(x.clamp(underflow * math.log(2), overflow * math.log(2)), dtype)
    half = _round(n * 0.5, dtype)  # 2^n itself may be out of range
    return (1 + p) * apply("two_to", half) * apply("two_to", n - half)


def _tanh(x: Symbol, dtype: str) -> Any:
    def expm1(bounded: Symbol) -> Any:
        n, p = _reduce_range(bounded, dtype)
        power = apply("two_to", n)
        return power * p + (power - 1)

    return lowering.tanh(x, expm1)


def _log(x: Symbol, dtype: str) -> Any:
    """Uses log(2^n m) = n log 2 + 2 atanh((m - 1) / (m + 1)), for m near 1."""
    is_subnormal = x < np.finfo(dtype).smallest_normal
    normal = _where(is_subnormal, x * 2.0**64, x)
    n, m = apply("exponent", normal) - _where(is_subnormal, 64, 0), apply("significand", normal)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(_LOG_TERMS[dtype])])
    result = _where(x < math.inf, n * _LN2_HIGH + (n * _LN2_LOW + s * series), x)
    return _where(x < 0, math.nan, _where(x == 0, -math.inf, result))


ELEMENTARY = {"exp": _exp, "log": _log, "tanh": _tanh}


@cache
def graph_of(name: str, dtype: str) -> Node:
    """Returns the function `name` of `ARGUMENT`, to the precision of float32 or float64."""
    result: Symbol = ELEMENTARY[name](Symbol(ARGUMENT), dtype)
    return result.node
