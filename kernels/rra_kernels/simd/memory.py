"""Prints loads and stores of SIMD vectors. Pointers need no alignment, and a bool takes a byte."""

from collections.abc import Callable, Sequence

from rra_kernels.launch import ITEM_SIZES
from rra_kernels.simd.emitter import Emitter, Integer, Vector, constant, constants

WIDEST_STRIDE = 4
"""Up to this stride, elements are shuffled out of whole vectors. Beyond it, they are gathered."""


def _in_memory(dtype: str, lanes: int) -> Vector:
    return Vector("uint8" if dtype == "bool" else dtype, lanes, "zeroinitializer")


def _loaded(code: Emitter, x: Vector, dtype: str) -> Vector:
    return code.cast(x, "bool") if dtype == "bool" else x


def advance(code: Emitter, pointer: str, dtype: str, elements: Integer | Vector) -> str:
    """Returns the pointer that lies `elements` of `dtype` further on, or a vector of such."""
    if not elements:
        return pointer
    index = elements if isinstance(elements, Vector) else f"i64 {elements}"
    return code.emit(f"getelementptr [{ITEM_SIZES[dtype]} x i8], ptr {pointer}, {index}")


def _pointers(
    code: Emitter, pointer: str, dtype: str, lanes: int, stride: int, offsets: Vector | None
) -> str:
    """Returns the operand of a gather or a scatter: a vector with each lane's pointer."""
    steps = constants(tuple(lane * stride for lane in range(lanes)), "int64")
    places = advance(
        code, pointer, dtype, code.operate("add", offsets, steps) if offsets else steps
    )
    return f"<{lanes} x ptr> align 1 {places}"


def _read(code: Emitter, pointer: str, empty: Vector, mask: Vector | None = None) -> Vector:
    if mask is None:
        return code.like(empty, f"load {empty.type}, ptr {pointer}, align 1")
    args = f"ptr align 1 {pointer}, {mask}, {empty}"
    return code.like(empty, f"call {empty.type} @llvm.masked.load({args})")


def _write(code: Emitter, pointer: str, x: Vector, mask: Vector | None = None) -> None:
    if mask is None:
        code.lines.append(f"store {x}, ptr {pointer}, align 1")
    else:
        code.lines.append(f"call void @llvm.masked.store({x}, ptr align 1 {pointer}, {mask})")


def load(
    code: Emitter, pointer: str, dtype: str, lanes: int, stride: int, offsets: Vector | None = None
) -> Vector:
    """Returns the elements `pointer[lane * stride + offsets[lane]]`."""
    if offsets or (stride > WIDEST_STRIDE and lanes > 1):
        places, x = (
            _pointers(code, pointer, dtype, lanes, stride, offsets),
            _in_memory(dtype, lanes),
        )
        args = f"{places}, {constant(1, 'bool', lanes)}, {x}"
        return _loaded(code, code.like(x, f"call {x.type} @llvm.masked.gather({args})"), dtype)
    x = _read(code, pointer, _in_memory(dtype, (lanes - 1) * stride + 1))
    if x.lanes != lanes:
        x = code.shuffle(x, x, (lane * stride for lane in range(lanes)))
    return _loaded(code, x, dtype)


def store(
    code: Emitter, pointer: str, x: Vector, stride: int, offsets: Vector | None = None
) -> None:
    """Writes each lane to `pointer[lane * stride + offsets[lane]]`."""
    if x.dtype == "bool":
        x = code.convert("zext", x, "uint8")
    if not offsets and (stride == 1 or x.lanes == 1):
        _write(code, pointer, x)
    elif offsets or stride > WIDEST_STRIDE:
        places = _pointers(code, pointer, x.dtype, x.lanes, stride, offsets)
        args = f"{x}, {places}, {constant(1, 'bool', x.lanes)}"
        code.lines.append(f"call void @llvm.masked.scatter({args})")
    else:
        span = range(x.lanes * stride)
        mask = constants(tuple(int(place % stride == 0) for place in span), "bool")
        _write(code, pointer, code.shuffle(x, x, (place // stride for place in span)), mask)


def load_each(code: Emitter, pointers: Sequence[str], dtype: str) -> Vector:
    """Returns the element at each pointer. Up to 8 scalar loads are quicker than a gather."""
    x = _in_memory(dtype, len(pointers))
    for lane, pointer in enumerate(pointers):
        value = code.emit(f"load {x.element}, ptr {pointer}, align 1")
        x = code.like(x, f"insertelement {x}, {x.element} {value}, i32 {lane}")
    return _loaded(code, x, dtype)


def _whole_or_masked(
    code: Emitter, count: Integer, lanes: int, access: Callable[[Vector | None], Vector | None]
) -> list[Vector]:
    """Masks only a partial vector, since masks are slow on CPUs without AVX-512."""
    is_whole = code.emit(f"icmp eq i64 {count}, {lanes}")
    return code.if_else(
        is_whole, lambda: access(None), lambda: access(code.lanes_between(0, count, lanes))
    )


def load_first(code: Emitter, pointer: str, dtype: str, lanes: int, count: Integer) -> Vector:
    """Returns a vector of `count` consecutive elements, and zeros in its other lanes."""
    empty = _in_memory(dtype, lanes)
    (x,) = _whole_or_masked(code, count, lanes, lambda mask: _read(code, pointer, empty, mask))
    return _loaded(code, x, dtype)


def store_first(code: Emitter, pointer: str, x: Vector, count: Integer) -> None:
    """Writes the first `count` lanes of a vector of numbers to consecutive elements."""
    _whole_or_masked(code, count, x.lanes, lambda mask: _write(code, pointer, x, mask))
