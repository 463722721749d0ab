"""exp and log on whole vectors, to a few units in the last place. LLVM would call libm a lane."""

import math
from typing import Any

from llvmlite import ir

from rra_kernels.cpu.vectors import I64, Vector, call_llvm, primitive

_LN2_HIGH = float.fromhex("0x1.62e42p-1")  # short, so that its product with an exponent is exact
_LN2_LOW = float.fromhex("0x1.fdf473de6af28p-22")
_BIAS, _MANTISSA_BITS = 1023, 52


def _all(like: Any, value: float) -> Any:
    return like.type([value] * like.type.count)


def _fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{x.type.count}f64", x.type, x, y, z)


def _where(builder: Any, x: Any, sign: str, bound: float, value: Any, otherwise: Any) -> Any:
    value = _all(x, value) if isinstance(value, float) else value
    return builder.select(builder.fcmp_ordered(sign, x, _all(x, bound)), value, otherwise)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """By Estrin's scheme, whose chain of dependent steps is short."""
    terms = [_all(x, each) for each in coefficients]
    while len(terms) > 1:
        pairs = [terms[index : index + 2] for index in range(0, len(terms), 2)]
        terms = [_fma(builder, pair[1], x, pair[0]) if pair[1:] else pair[0] for pair in pairs]
        x = builder.fmul(x, x)
    return terms[0]


def _bits(builder: Any, x: Any) -> Any:
    return builder.bitcast(x, ir.VectorType(I64, x.type.count))


def _exp(builder: Any, x: Any) -> Any:
    """exp(n log 2 + rest) = 2^n exp(rest)."""
    clamped = _where(builder, x, "<", -746.0, -746.0, _where(builder, x, ">", 710.0, 710.0, x))
    magic = _all(x, 1.5 * 2**_MANTISSA_BITS)  # adding it leaves the nearest integer in the low bits
    shifted = _fma(builder, clamped, _all(x, 1 / math.log(2)), magic)
    n = builder.fsub(shifted, magic)
    rest = _fma(builder, n, _all(x, -_LN2_LOW), _fma(builder, n, _all(x, -_LN2_HIGH), clamped))
    series = _polynomial(builder, rest, [1 / math.factorial(k) for k in range(1, 14)])
    result = _fma(builder, rest, series, _all(x, 1.0))
    power = builder.sub(_bits(builder, shifted), _bits(builder, magic))
    half = builder.ashr(power, _all(power, 1))
    for part in (half, builder.sub(power, half)):  # in two, since 2^n itself may be out of range
        scale = builder.shl(builder.add(part, _all(part, _BIAS)), _all(part, _MANTISSA_BITS))
        result = builder.fmul(result, builder.bitcast(scale, x.type))
    return result


def _log(builder: Any, x: Any) -> Any:
    """log(2^n m) = n log 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1."""
    bits = _bits(builder, _where(builder, x, "<", 1e-300, builder.fmul(x, _all(x, 2.0**64)), x))
    above = builder.sub(bits, _bits(builder, _all(x, math.sqrt(0.5))))
    power = builder.ashr(above, _all(bits, _MANTISSA_BITS))
    m = builder.bitcast(builder.sub(bits, builder.shl(power, _all(bits, _MANTISSA_BITS))), x.type)
    n = builder.fsub(
        builder.sitofp(power, x.type), _where(builder, x, "<", 1e-300, 64.0, _all(x, 0.0))
    )
    s = builder.fdiv(builder.fsub(m, _all(x, 1.0)), builder.fadd(m, _all(x, 1.0)))
    series = _polynomial(builder, builder.fmul(s, s), [2 / (2 * k + 1) for k in range(11)])
    result = _fma(
        builder, n, _all(x, _LN2_HIGH), _fma(builder, n, _all(x, _LN2_LOW), builder.fmul(s, series))
    )
    result = _where(builder, x, "<", math.inf, result, x)
    return _where(builder, x, "<", 0.0, math.nan, _where(builder, x, "==", 0.0, -math.inf, result))


def exp(x: Vector) -> Any:
    return x, _exp


def log(x: Vector) -> Any:
    return x, _log


NAMESPACE = {"exp": primitive(exp), "log": primitive(log)}
