"""SIMD vectors for Numba: the types and arithmetic that generated kernels are written in.

LLVM's own vectoriser gives up on loops over many pointers or interleaved statistics, and it cannot
scan within a register. Explicit vectors always vectorise, and LLVM splits them to fit any CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

DOUBLE, BIT, I32, I64 = ir.DoubleType(), ir.IntType(1), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    """`width` lanes of float64, or of conditions."""

    def __init__(self, width: int, condition: bool = False) -> None:
        self.width, self.condition = width, condition
        super().__init__(f"{'bool' if condition else 'float64'}x{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = BIT if vector.condition else DOUBLE
        super().__init__(manager, vector, ir.VectorType(lane, vector.width))


def primitive(typer: Callable[..., tuple[Any, Callable[..., Any]]]) -> Any:
    """For kernels to call. `typer(*types)` gives a result type and `emit(builder, *values)`."""

    def define(_: Any, *args: Any) -> Any:
        result, emit = typer(*args)

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            value = emit(builder, *cgutils.unpack_tuple(builder, values[0], len(args)))
            if isinstance(value, list):
                return context.make_tuple(builder, result, value)
            return context.get_dummy_value() if result == types.void else value

        return result(types.StarArgTuple.from_types(args)), generate

    define.__name__ = typer.__name__
    return intrinsic(prefer_literal=True)(define)


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(I32, len(order)), order))


def broadcast(builder: Any, value: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
    return shuffle(builder, single, single, [0] * width)


def lanes_between(builder: Any, low: Any, high: Any, width: int) -> Any:
    index = ir.VectorType(I32, width)(list(range(width)))
    low, high = (broadcast(builder, builder.trunc(x, I32), width) for x in (low, high))
    return builder.and_(
        builder.icmp_signed(">=", index, low), builder.icmp_signed("<", index, high)
    )


def _overload(function: Any, emit: Callable[..., Any], condition: bool) -> None:
    def result(x: Any) -> Vector | None:
        return Vector(x.width, condition) if isinstance(x, Vector) else None

    unary = function in (operator.neg, operator.invert)
    type_callable(function)(lambda _: (lambda x: result(x)) if unary else lambda x, y: result(x))
    lower_builtin(function, *[Vector] * (1 if unary else 2))(
        lambda _, builder, __, args: emit(builder, *args)
    )


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, *args: getattr(builder, name)(*args, flags=["contract"])


def _comparison(sign: str) -> Callable[..., Any]:
    kind = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"
    return lambda builder, x, y: getattr(builder, kind)(sign, x, y)


for _name in ("add", "sub", "mul", "truediv", "neg"):
    _overload(getattr(operator, _name), _arithmetic("f" + _name.removeprefix("true")), False)
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}.items():
    _overload(getattr(operator, _name), _comparison(_sign), True)
_overload(operator.and_, ir.IRBuilder.and_, True)
_overload(operator.or_, ir.IRBuilder.or_, True)
_overload(operator.invert, ir.IRBuilder.not_, True)


def _elementwise(name: str) -> Any:
    def function(x: Vector) -> Any:
        return x, lambda b, value: call_llvm(b, f"llvm.{name}.v{x.width}f64", value.type, value)

    return primitive(function)


def _extreme(sign: str) -> Any:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        wins = builder.select(builder.fcmp_ordered(sign, x, y), x, y)
        return builder.select(builder.fcmp_unordered("uno", x, x), x, wins)

    return primitive(lambda x, _: (x, emit))


def splat(value: Any, width: Any) -> Any:
    """The number in every lane."""
    return Vector(width.literal_value), lambda b, x, _: broadcast(b, x, width.literal_value)


def between(low: Any, high: Any, width: Any) -> Any:
    """True in the lanes from `low` up to `high`."""
    count = width.literal_value
    return Vector(count, True), lambda b, start, end, _: lanes_between(b, start, end, count)


def where(test: Vector, yes: Vector, no: Vector) -> Any:
    return yes, ir.IRBuilder.select


def permute(left: Vector, right: Vector, *order: Any) -> Any:
    """The lanes at `order`, counting through `left` and on through `right`."""
    return left, lambda b, x, y, *_: shuffle(b, x, y, [index.literal_value for index in order])


NAMESPACE = {
    **{name: _elementwise(name) for name in ("sqrt", "sin", "cos", "floor")},
    "abs": _elementwise("fabs"),
    "maximum": _extreme(">"),
    "minimum": _extreme("<"),
    **{function.__name__: primitive(function) for function in (splat, between, where, permute)},
}
