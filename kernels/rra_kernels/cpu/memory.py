"""Loads and stores of SIMD vectors at raw addresses. Only the first `count` lanes touch memory."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rra_kernels.cpu.vectors import (
    DOUBLE,
    I32,
    I64,
    Vector,
    call_llvm,
    lanes_between,
    primitive,
    shuffle,
)
from rra_kernels.launch import ITEM_SIZES

_FLOATS = {"float32": ir.FloatType(), "float64": DOUBLE}


def _element(dtype: str) -> Any:
    return _FLOATS.get(dtype) or ir.IntType(8 * ITEM_SIZES[dtype])


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _from_half(builder: Any, raw: Any) -> Any:
    """By its bits: without F16C, LLVM would call a function that few C libraries have."""
    words, wide = (ir.VectorType(x, raw.type.count) for x in (I64, DOUBLE))

    def each(value: Any, kind: Any = words) -> Any:
        return kind([value] * kind.count)

    bits = builder.zext(raw, words)
    size = builder.and_(bits, each(0x7FFF))
    special = builder.icmp_unsigned(">=", size, each(0x7C00))
    rebias = builder.select(special, each((2047 - 31) << 52), each((1023 - 15) << 52))
    normal = builder.bitcast(builder.add(builder.shl(size, each(42)), rebias), wide)
    small = builder.fmul(builder.sitofp(size, wide), each(2.0**-24, wide))
    value = builder.select(builder.icmp_unsigned("<", size, each(0x400)), small, normal)
    return builder.select(builder.icmp_unsigned("==", size, bits), value, builder.fneg(value))


def _widen(builder: Any, raw: Any, dtype: str) -> Any:
    width = raw.type.count
    wide = ir.VectorType(DOUBLE, width)
    if dtype == "bfloat16":
        words = ir.VectorType(I32, width)
        raw = builder.shl(builder.zext(raw, words), words([16] * width))
        raw = builder.bitcast(raw, ir.VectorType(ir.FloatType(), width))
    elif dtype == "float16":
        return _from_half(builder, raw)
    if "float" in dtype:
        return raw if dtype == "float64" else builder.fpext(raw, wide)
    return builder.sitofp(raw, wide) if dtype.startswith("int") else builder.uitofp(raw, wide)


def _whole_or_masked(
    builder: Any, count: Any, width: int, components: int, access: Callable[[Any], None]
) -> None:
    """Masks are slow on CPUs without AVX-512, so only a partial vector takes one."""
    with builder.if_else(builder.icmp_signed("==", count, I64(width))) as (whole, partial):
        with whole:
            access(None)
        with partial:
            access(
                lanes_between(
                    builder, I64(0), builder.mul(count, I64(components)), width * components
                )
            )


def _read(builder: Any, address: Any, count: Any, dtype: str, width: int, components: int) -> Any:
    block = ir.VectorType(_element(dtype), width * components)
    pointer = builder.inttoptr(address, block.as_pointer())
    slot = cgutils.alloca_once(builder, block)

    def access(mask: Any) -> None:
        if mask is None:
            value = builder.load(pointer, align=1)
        else:
            name = f"llvm.masked.load.{_suffix(block)}.p0"
            value = call_llvm(builder, name, block, pointer, I32(1), mask, block(None))
        builder.store(value, slot)

    _whole_or_masked(builder, count, width, components, access)
    return builder.load(slot)


def load(address: Any, count: Any, dtype: Any, width: Any, components: Any) -> Any:
    """A vector for each component, from memory in which they are interleaved."""
    name, lanes, size = dtype.literal_value, width.literal_value, components.literal_value

    def emit(builder: Any, address: Any, count: Any, *_: Any) -> Any:
        block = _read(builder, address, count, name, lanes, size)
        picks = [list(range(index, lanes * size, size)) for index in range(size)]
        return [_widen(builder, shuffle(builder, block, block, pick), name) for pick in picks]

    return types.UniTuple(Vector(lanes), size), emit


def load_flags(address: Any, count: Any, width: Any) -> Any:
    """Conditions from bytes, without the detour through float64."""
    lanes = width.literal_value

    def emit(builder: Any, address: Any, count: Any, _: Any) -> Any:
        block = _read(builder, address, count, "bool", lanes, 1)
        return builder.icmp_unsigned("!=", block, block.type(None))

    return Vector(lanes, True), emit


def gather(address: Any, stride: Any, count: Any, dtype: Any, width: Any) -> Any:
    """A vector of the numbers `stride` bytes apart. Lanes past `count` repeat the last."""
    name, lanes = dtype.literal_value, width.literal_value

    def emit(builder: Any, address: Any, stride: Any, count: Any, *_: Any) -> Any:
        raw = ir.VectorType(_element(name), lanes)(None)
        last = builder.sub(count, I64(1))
        for lane in map(I64, range(lanes)):
            index = builder.select(builder.icmp_signed("<", lane, count), lane, last)
            place = builder.add(address, builder.mul(index, stride))
            value = builder.load(builder.inttoptr(place, raw.type.element.as_pointer()), align=1)
            raw = builder.insert_element(raw, value, lane)
        return _widen(builder, raw, name)

    return Vector(lanes), emit


def _concatenate(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        vectors = vectors + vectors[-1:] * (len(vectors) % 2)
        both = list(range(2 * vectors[0].type.count))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(builder, left, right, both) for left, right in pairs]
    return vectors[0]


def _interleave(builder: Any, address: Any, dtype: str, packed: Any) -> tuple[Any, Any]:
    """The components as one block of `dtype`, and a pointer for it."""
    values = cgutils.unpack_tuple(builder, packed)
    lanes = values[0].type.count
    narrow = ir.VectorType(_element(dtype), lanes)
    joined = _concatenate(builder, [builder.fptrunc(value, narrow) for value in values])
    order = [index * lanes + lane for lane in range(lanes) for index in range(len(values))]
    block = shuffle(builder, joined, joined, order)
    return block, builder.inttoptr(address, block.type.as_pointer())


def stream(address: Any, dtype: Any, components: Any) -> Any:
    """Stores whole vectors past the cache, without first reading their memory. See `fence`."""

    def emit(builder: Any, address: Any, _: Any, values: Any) -> None:
        block, pointer = _interleave(builder, address, dtype.literal_value, values)
        written = builder.store(
            block, pointer, align=ITEM_SIZES[dtype.literal_value] * components[0].width
        )
        written.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return types.void, emit


def fence() -> Any:
    """Makes what was streamed visible to other threads."""

    def emit(builder: Any) -> None:
        builder.fence("seq_cst")

    return types.void, emit


def store(address: Any, count: Any, dtype: Any, components: Any) -> Any:
    """Interleaves the components into memory."""
    lanes, size = components[0].width, len(components)

    def emit(builder: Any, address: Any, count: Any, _: Any, values: Any) -> None:
        block, pointer = _interleave(builder, address, dtype.literal_value, values)

        def access(mask: Any) -> None:
            if mask is None:
                builder.store(block, pointer, align=1)
            else:
                name = f"llvm.masked.store.{_suffix(block.type)}.p0"
                call_llvm(builder, name, ir.VoidType(), block, pointer, I32(1), mask)

        _whole_or_masked(builder, count, lanes, size, access)

    return types.void, emit


def prefetch(address: Any) -> Any:
    """Asks for the cache line at `address`, which need not be valid."""

    def emit(builder: Any, address: Any) -> None:
        pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void, emit


def take_turn(counter: Any) -> Any:
    """Adds 1 to the first integer, atomically, and gives what it was."""
    return types.int64, lambda builder, first: builder.atomic_rmw("add", first, I64(1), "monotonic")


def as_float(bits: Any) -> Any:
    return types.float64, lambda builder, value: builder.bitcast(value, DOUBLE)


def _pointer_to(element: Any) -> Any:
    def typer(address: Any) -> Any:
        llvm = I64 if element == types.int64 else DOUBLE
        return types.CPointer(element), lambda builder, x: builder.inttoptr(x, llvm.as_pointer())

    return primitive(typer)


def stack(size: Any) -> Any:
    """The address of `size` bytes on the stack, on a cache line's edge."""

    def emit(builder: Any, _: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(ir.IntType(8), size.literal_value))
            memory.align = 64
        return builder.ptrtoint(memory, I64)

    return types.int64, emit


_PRIMITIVES = load, load_flags, gather, store, stream, fence, prefetch, take_turn, as_float, stack
NAMESPACE = {each.__name__: primitive(each) for each in _PRIMITIVES}
NAMESPACE |= {"integers": _pointer_to(types.int64), "floats": _pointer_to(types.float64)}
