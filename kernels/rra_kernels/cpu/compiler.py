"""Compiles a kernel's source to an object file, with Numba. Imported only when the cache misses.

No other file imports Numba. Beyond its extension API, this one relies on `StarArgTuple`, the name
of a `cfunc`'s body, and that body's calling convention.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from rra_kernels.cpu.primitives import PRIMITIVES, Scalar, elementwise
from rra_kernels.simd.emitter import Emitter, Vector

Primitive = Callable[..., Any]

_SIGNATURE = types.void(types.CPointer(types.int64))
_SCALAR_TYPES = {"int64": types.int64, "float64": types.float64}
_SCALAR_TYPES |= {f"{name}*": types.CPointer(x) for name, x in _SCALAR_TYPES.items()}
# In place of Numba's wrapper for C, which reports errors by way of Numba's own library.
_ENTRY = """
declare i32 @"{body}"(ptr, ptr, ptr)
define void @{symbol}(ptr %words) {{
  %result = alloca ptr
  %error = alloca ptr
  call i32 @"{body}"(ptr %result, ptr %error, ptr %words)
  ret void
}}
"""
_splices = count()  # keeps the names of values distinct


class _VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for a SIMD vector of float64 or bool."""

    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = ir.IntType(1) if vector.element == "bool" else ir.DoubleType()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class _Verbatim(ir.Instruction):  # type: ignore[misc]
    """Lines of the emitter's text, as an instruction in one of llvmlite's blocks."""

    def __init__(self, block: Any, lines: list[str]) -> None:
        super().__init__(block, ir.VoidType(), "verbatim", [])
        self._lines = lines

    def descr(self, buffer: list[str]) -> None:
        buffer.append("\n".join(self._lines))


class _Reference(ir.Value):  # type: ignore[misc]
    """A value that the emitter's text defines, for llvmlite to use."""

    def __init__(self, type: Any, name: str) -> None:
        self.type, self._name = type, name

    def get_reference(self) -> str:
        return self._name


def _argument(kind: Any, value: Any = None, builder: Any = None) -> Any:
    """Returns a value of Numba's type `kind` as a primitive takes it; while typing, a stand-in."""
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.BaseTuple):
        return [
            _argument(each, builder and builder.extract_value(value, index), builder)
            for index, each in enumerate(kind)
        ]
    name = value.get_reference() if builder else "%unknown"
    return Vector(kind.element, kind.lanes, name) if isinstance(kind, _VectorType) else name


def _type_of(result: Any) -> Any:
    """Returns Numba's type for a primitive's result."""
    if isinstance(result, list):
        return types.UniTuple(_type_of(result[0]), len(result))
    if isinstance(result, Scalar):
        return _SCALAR_TYPES[result.type]
    return types.void if result is None else _VectorType(result.dtype, result.lanes)


def _result_type(primitive: Primitive, kinds: Sequence[Any]) -> Any:
    return _type_of(primitive(Emitter(), *map(_argument, kinds)))


def _lower(primitive: Primitive, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Splices the primitive's instructions into the function that Numba is building."""
    args = [_argument(*pair, builder) for pair in zip(signature.args, values, strict=True)]
    block, entry = builder.block, builder.function.entry_basic_block
    code = Emitter(f"simd{next(_splices)}.")
    result = primitive(code, *args)
    block.instructions.append(_Verbatim(block, code.lines))
    if code.allocations:
        entry.instructions.insert(0, _Verbatim(entry, code.allocations))
    builder.position_at_end(block)
    if any(line.endswith(":") for line in code.lines):  # Numba must go on in a block that it knows
        following = builder.append_basic_block()
        builder.branch(following)
        builder.position_at_end(following)

    def value_of(x: Vector | Scalar) -> Any:
        return _Reference(context.get_value_type(_type_of(x)), x.name)

    if isinstance(result, list):
        return context.make_tuple(builder, signature.return_type, list(map(value_of, result)))
    return context.get_dummy_value() if result is None else value_of(result)


def _intrinsic(name: str, primitive: Primitive) -> Any:
    def define(_: Any, *kinds: Any) -> Any:
        signature = _result_type(primitive, kinds)(types.StarArgTuple.from_types(kinds))
        return signature, partial(_lower, lambda code, args: primitive(code, *args))

    define.__name__ = name
    return intrinsic(prefer_literal=True)(define)


def _overload(function: Any, op: str) -> None:
    """Defines one of Python's operators on vectors."""
    primitive, is_unary = elementwise(op), op in ("neg", "not")

    def result(*kinds: Any) -> Any:
        are_vectors = all(isinstance(x, _VectorType) for x in kinds)
        return _result_type(primitive, kinds) if are_vectors else None

    type_callable(function)(
        lambda _: (lambda x: result(x)) if is_unary else lambda x, y: result(x, y)
    )
    lower_builtin(function, *[_VectorType] * (1 if is_unary else 2))(partial(_lower, primitive))


for _op in ("add", "sub", "mul", "div", "neg", "lt", "le", "eq", "ne", "and", "or", "not"):
    _name = {"div": "truediv", "not": "invert"}.get(_op, _op)
    _overload(getattr(operator, f"__{_name}__"), _op)
_NAMESPACE = {name: _intrinsic(name, primitive) for name, primitive in PRIMITIVES.items()}


def object_code(source: str, symbol: str, machine: llvm.TargetMachine) -> bytes:
    """Returns an object file that exports the kernel as `symbol`, and needs nothing of Numba."""
    namespace = {"__name__": __name__, **_NAMESPACE}
    exec(compile(source, "<rra kernel>", "exec"), namespace)  # our own text: no user's is in it
    function = numba.cfunc(_SIGNATURE, error_model="numpy")(namespace["kernel"])
    module = llvm.parse_assembly(function.inspect_llvm())
    body = function.native_name.removeprefix("cfunc.")
    if len(list(module.get_function(body).arguments)) != 3:
        raise TypeError("Numba's calling convention has changed")
    entry = llvm.parse_assembly(_ENTRY.format(body=body, symbol=symbol))
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(entry)
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != symbol and not each.name.startswith("llvm."):
            each.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))
