"""The functions that the generated Numba source calls. `compiler` makes each a Numba intrinsic.

Each takes an emitter and then the call's arguments, of which literals arrive as Python values.
Vectors are float64 or bool, addresses are integers, and only the first `count` lanes touch memory.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rra_kernels.launch import ITEM_SIZES
from rra_kernels.simd import memory
from rra_kernels.simd.emitter import Emitter, Integer, Vector


class Scalar(NamedTuple):
    """An LLVM value of the type "int64" or "float64", or a pointer to such, as "int64*"."""

    type: str
    name: str


def elementwise(op: str) -> Callable[..., Vector]:
    """Returns the primitive for one of a graph's operations."""
    return lambda code, *args: code.operate(op, *args)


def _pointer(code: Emitter, address: Integer) -> str:
    return code.emit(f"inttoptr i64 {address} to ptr")


def load(
    code: Emitter, address: Integer, count: Integer, dtype: str, lanes: int, components: int
) -> list[Vector]:
    """Returns a vector for each component of an array of [lanes, components]."""
    size, elements = lanes * components, code.emit(f"mul i64 {count}, {components}")
    block = memory.load_first(code, _pointer(code, address), dtype, size, elements)
    columns = (code.shuffle(block, block, range(k, size, components)) for k in range(components))
    return [code.cast(x, "float64") for x in columns]


def load_flags(code: Emitter, address: Integer, count: Integer, lanes: int) -> Vector:
    """Returns a mask from an array of bool."""
    return memory.load_first(code, _pointer(code, address), "bool", lanes, count)


def gather(
    code: Emitter, address: Integer, stride: Integer, count: Integer, dtype: str, lanes: int
) -> Vector:
    """Returns the numbers that lie `stride` bytes apart. Lanes past `count` repeat the last."""
    first, last, places = _pointer(code, address), code.emit(f"sub i64 {count}, 1"), []
    for lane in range(lanes):
        index = code.emit(f"call i64 @llvm.smin(i64 {lane}, i64 {last})")
        places.append(memory.advance(code, first, "uint8", code.emit(f"mul i64 {index}, {stride}")))
    return code.cast(memory.load_each(code, places, dtype), "float64")


def store(
    code: Emitter, address: Integer, count: Integer, dtype: str, components: Sequence[Vector]
) -> None:
    """Writes a vector for each component to an array of [lanes, components]."""
    block = code.interleave([code.cast(x, dtype) for x in components])
    elements = code.emit(f"mul i64 {count}, {len(components)}")
    memory.store_first(code, _pointer(code, address), block, elements)


def stream(code: Emitter, address: Integer, dtype: str, components: Sequence[Vector]) -> None:
    """Does a non-temporal `store` of whole, aligned vectors, which bypasses the cache."""
    block = code.interleave([code.cast(x, dtype) for x in components])
    place = f"ptr {_pointer(code, address)}, align {ITEM_SIZES[dtype] * components[0].lanes}"
    code.lines.append(f"store {block}, {place}, !nontemporal !{{i32 1}}")


def fence(code: Emitter) -> None:
    """Makes what was streamed visible to other threads."""
    code.lines.append("fence seq_cst")


def prefetch(code: Emitter, address: Integer) -> None:
    """Asks for the cache line at `address`, which need not be valid."""
    pointer = _pointer(code, address)
    code.lines.append(f"call void @llvm.prefetch(ptr {pointer}, i32 0, i32 3, i32 1)")


def fetch_and_increment(code: Emitter, counter: str) -> Scalar:
    """Atomically adds 1 to `counter[0]`, and returns what it was."""
    return Scalar("int64", code.emit(f"atomicrmw add ptr {counter}, i64 1 monotonic"))


def stack(code: Emitter, size: int) -> Scalar:
    """Returns the address of `size` bytes on the stack."""
    return Scalar("int64", code.emit(f"ptrtoint ptr {code.allocate(size)} to i64"))


_OPERATIONS = "abs sqrt exp log sin cos floor maximum minimum clamp_min clamp_max where"
_FUNCTIONS = load, load_flags, gather, store, stream, fence, prefetch, fetch_and_increment, stack
PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{op: elementwise(op) for op in _OPERATIONS.split()},
    **{function.__name__: function for function in _FUNCTIONS},
    "splat": lambda code, value, lanes: code.splat(value, "float64", lanes),
    "lanes_between": Emitter.lanes_between,
    "shuffle": lambda code, x, y, *order: code.shuffle(x, y, order),
    "transpose": Emitter.transpose,
    "as_float": lambda code, bits: Scalar("float64", code.emit(f"bitcast i64 {bits} to double")),
    "integers": lambda code, address: Scalar("int64*", _pointer(code, address)),
    "floats": lambda code, address: Scalar("float64*", _pointer(code, address)),
}
