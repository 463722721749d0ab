"""Prints arithmetic, shuffles and control flow on SIMD vectors as LLVM IR.

It prints text, since an update has thousands of instructions and llvmlite's builder is slow.
"""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from rra_kernels.graph import Node, reduce
from rra_kernels.launch import ITEM_SIZES
from rra_kernels.simd import elementary

Integer = int | str
"""A 64-bit scalar: a constant, or the name of an LLVM value."""

# The 16-bit floats are held as their bits.
_LLVM_TYPES = {name: f"i{8 * size}" for name, size in ITEM_SIZES.items()}
_LLVM_TYPES |= {"bool": "i1", "float32": "float", "float64": "double"}
_ON_FLOATS = {op: f"f{op} contract" for op in ("add", "sub", "mul")} | {"div": "fdiv"}
_ON_FLOATS |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}
_ON_FLOATS |= {"fmod": "frem"}
_ON_INTEGERS = {op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl", "ashr")}
_ON_INTEGERS |= {"lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq", "ne": "icmp ne"}
_ON_INTEGERS |= {"fmod": "srem"}
_FLOAT_REDUCTIONS = {"add": "fadd", "maximum": "fmaximum", "minimum": "fminimum"}
_INTEGER_REDUCTIONS = {"add": "add", "maximum": "smax", "minimum": "smin"}


class Vector(NamedTuple):
    """An LLVM value of `lanes` elements. It prints as an operand: its type, then its name."""

    dtype: str
    lanes: int
    name: str

    @property
    def element(self) -> str:
        return _LLVM_TYPES[self.dtype]

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {_LLVM_TYPES[self.dtype]}>"

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "float64")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(value: float, dtype: str, lanes: int) -> Vector:
    """Returns a vector with `value` in every lane."""
    if dtype.startswith("float"):
        with np.errstate(over="ignore"):
            text = "0x" + struct.pack(">d", np.array(value, dtype)).hex()
    elif dtype == "bool":
        text = str(bool(value)).lower()
    else:
        text = str(int(min(max(value, -(2**63)), 2**63 - 1)))
    return Vector(dtype, lanes, f"splat ({_LLVM_TYPES[dtype]} {text})")


@cache
def constants(values: Sequence[int], dtype: str) -> Vector:
    """Returns a vector with one of the integers in each lane. They are a tuple or a range."""
    element = _LLVM_TYPES[dtype]
    return Vector(dtype, len(values), f"<{', '.join(f'{element} {x}' for x in values)}>")


class Emitter:
    """Collects the lines of a function's body, and eliminates common subexpressions.

    Loads are among those, so do not load again what has been stored to in the same scope.
    """

    def __init__(self, prefix: str = "v") -> None:
        self.lines: list[str] = []
        self.allocations: list[str] = []
        """The lines that belong in the function's entry block."""
        self._names = (f"{prefix}{number}" for number in count())
        self._known: dict[str, str] = {}

    def emit(self, instruction: str) -> str:
        """Returns the name of the instruction's result."""
        if instruction not in self._known:
            self._known[instruction] = "%" + next(self._names)
            self.lines.append(f"{self._known[instruction]} = {instruction}")
        return self._known[instruction]

    def allocate(self, size: int) -> str:
        """Returns a pointer to `size` bytes on the stack, aligned to a cache line."""
        name = "%" + next(self._names)
        self.allocations.append(f"{name} = alloca [{size} x i8], align 64")
        return name

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer, self._known = self._known, dict(self._known)
        yield
        self._known = outer

    def _fall_into(self, label: str) -> None:
        self.lines += [f"br label %{label}", f"{label}:"]

    @contextmanager
    def loop(
        self, start: Integer, stop: Integer, step: int, carried: list[Vector]
    ) -> Iterator[str]:
        """Yields the index of a `for` loop, whose body updates the list `carried` in place."""
        n, initial = next(self._names), list(carried)
        carried[:] = phis = [x._replace(name=f"%{n}.carried{k}") for k, x in enumerate(carried)]
        self._fall_into(f"{n}.preheader")
        self._fall_into(f"{n}.header")
        header = len(self.lines)
        self.lines += [
            f"%{n} = phi i64 [{start}, %{n}.preheader], [%{n}.next, %{n}.latch]",
            f"%{n}.more = icmp slt i64 %{n}, {stop}",
            f"br i1 %{n}.more, label %{n}.body, label %{n}.exit",
            f"{n}.body:",
        ]
        with self._scope():
            yield f"%{n}"
        self._fall_into(f"{n}.latch")
        self.lines += [f"%{n}.next = add nsw i64 %{n}, {step}", f"br label %{n}.header"]
        self.lines.append(f"{n}.exit:")
        self.lines[header:header] = [
            f"{phi.name} = phi {phi.type} [{first.name}, %{n}.preheader], [{last.name}, %{n}.latch]"
            for phi, first, last in zip(phis, initial, carried, strict=True)
        ]
        carried[:] = phis

    def if_else(self, test: str, *branches: Callable[[], Vector | None]) -> list[Vector]:
        """Prints two branches without control flow of their own, and returns any value of them."""
        n, results = next(self._names), []
        self.lines.append(f"br i1 {test}, label %{n}.then, label %{n}.else")
        for label, branch in zip(("then", "else"), branches, strict=True):
            self.lines.append(f"{n}.{label}:")
            with self._scope():
                results.append(branch())
            self.lines.append(f"br label %{n}.join")
        self.lines.append(f"{n}.join:")
        yes, no = results
        if yes is None or no is None:
            return []
        return [self.like(yes, f"phi {yes.type} [{yes.name}, %{n}.then], [{no.name}, %{n}.else]")]

    def like(self, x: Vector, instruction: str, dtype: str | None = None) -> Vector:
        """Returns the instruction's result, which has the lanes of `x`, and by default its type."""
        return Vector(dtype or x.dtype, x.lanes, self.emit(instruction))

    def convert(self, instruction: str, x: Vector, dtype: str) -> Vector:
        """Applies one of LLVM's conversions, such as `zext` or `bitcast`."""
        return self.like(x, f"{instruction} {x} to {x._replace(dtype=dtype).type}", dtype)

    def cast(self, x: Vector, dtype: str) -> Vector:
        """Converts the values of any type to bool or a float, or those of a float to int64."""
        if x.dtype == dtype:
            return x
        if x.dtype in ("float16", "bfloat16"):
            return self.cast(self._from_half(x), dtype)
        if dtype == "bool":
            return self.operate("ne", x, 0)
        if x.dtype == "bool":
            return self.operate("where", x, *(constant(each, dtype, x.lanes) for each in (1, 0)))
        if not x.is_float:
            return self.convert("uitofp" if x.dtype.startswith("uint") else "sitofp", x, dtype)
        if dtype == "int64":  # frozen, so that NaN gives some number and not poison
            return self.like(x, f"freeze {self.convert('fptosi', x, dtype)}", dtype)
        return self.convert("fpext" if dtype == "float64" else "fptrunc", x, dtype)

    def _from_half(self, x: Vector) -> Vector:
        """Widens by bits: without F16C, LLVM would call a function that few C libraries have."""
        do = self.operate
        if x.dtype == "bfloat16":
            shifted = do("shl", self.convert("zext", x, "int32"), 16)
            return self.convert("bitcast", shifted, "float32")
        bits = self.convert("zext", x, "int64")
        size = do("and", bits, 0x7FFF)
        biases = (constant(each << 52, "int64", x.lanes) for each in (1023 - 15, 2047 - 31))
        rebias = do("where", do("lt", size, 0x7C00), *biases)  # the second for infinity and NaN
        normal = self.convert("bitcast", do("add", do("shl", size, 42), rebias), "float64")
        subnormal = do("mul", self.cast(size, "float64"), 2.0**-24)
        value = do("where", do("lt", size, 0x400), subnormal, normal)
        return do("where", do("eq", size, bits), value, do("neg", value))

    def operate(self, op: str, x: Vector, *operands: Vector | float) -> Vector:
        """Applies a graph's operation lane by lane. A number takes the type of `x`."""
        others = [y if isinstance(y, Vector) else constant(y, x.dtype, x.lanes) for y in operands]
        if instruction := (_ON_FLOATS if x.is_float else _ON_INTEGERS).get(op):
            dtype = "bool" if "cmp" in instruction else None
            return self.like(x, f"{instruction} {x}, {others[0].name}", dtype)
        if op == "where":
            return self.like(others[0], f"select {x}, {others[0]}, {others[1]}")
        if op in ("maximum", "minimum"):
            return self._extreme(op, x, *others)
        if op in ("clamp_min", "clamp_max"):  # a NaN in x passes through, but not one in the bound
            (bound,) = others
            beyond = self.operate("lt", *((x, bound) if op == "clamp_min" else (bound, x)))
            return self.operate("where", beyond, bound, x)
        if op == "not":
            return self.operate("xor", x, 1)
        if op == "neg":
            return self.like(x, f"fneg {x}") if x.is_float else self.operate("mul", x, -1)
        if not x.is_float:
            result = self.operate(op, *(self.cast(each, "float64") for each in (x, *others)))
            return self.cast(result, x.dtype)
        if op in elementary.ELEMENTARY:
            return self._inline(elementary.graph_of(op, x.dtype), x)
        if op in ("two_to", "exponent", "significand"):
            return self._on_bits(op, x)
        name, args = "fabs" if op == "abs" else op, ", ".join(map(str, (x, *others)))
        return self.like(x, f"call {x.type} @llvm.{name}({args})")

    def _extreme(self, op: str, x: Vector, y: Vector) -> Vector:
        """Returns the maximum or minimum, which is NaN if either is, as in torch."""
        clamp = "clamp_min" if op == "maximum" else "clamp_max"
        if not x.is_float or not y.name.startswith("%"):  # y is an integer or a constant
            return self.operate(clamp, x, y)
        return self.operate("where", self.operate("ne", x, x), x, self.operate(clamp, y, x))

    def _inline(self, graph: Node, x: Vector) -> Vector:
        def visit(node: Node, args: list[Vector]) -> Vector:
            return self.operate(node.op, *args) if args else constant(node.label, x.dtype, x.lanes)

        return reduce([graph], visit, {elementary.ARGUMENT: x})[0]

    def _on_bits(self, op: str, x: Vector) -> Vector:
        """Returns 2^x for an integer x, or the n or m of x = 2^n m with sqrt(1/2) <= m < sqrt 2."""
        do, info = self.operate, np.finfo(x.dtype)

        def bits(value: Vector) -> Vector:
            return self.convert("bitcast", value, f"int{info.bits}")

        if op == "two_to":  # the sum has the biased exponent in its lowest bits
            biased = do("add", x, 2**info.nmant + info.maxexp - 1)
            return self.convert("bitcast", do("shl", bits(biased), info.nmant), x.dtype)
        least = constant(math.sqrt(0.5), x.dtype, x.lanes)
        n = do("ashr", do("sub", bits(x), bits(least)), info.nmant)
        if op == "exponent":
            return self.cast(n, x.dtype)
        return self.convert("bitcast", do("sub", bits(x), do("shl", n, info.nmant)), x.dtype)

    def splat(self, scalar: Integer, dtype: str, lanes: int) -> Vector:
        """Returns a vector with the scalar in every lane."""
        element = _LLVM_TYPES[dtype]
        name = self.emit(f"insertelement <1 x {element}> poison, {element} {scalar}, i32 0")
        single = Vector(dtype, 1, name)
        return single if lanes == 1 else self.shuffle(single, single, [0] * lanes)

    def lanes_between(self, low: Integer, high: Integer, lanes: int) -> Vector:
        """Returns a mask that is true from lane `low` up to, but without, lane `high`."""
        index = constants(range(lanes), "int32")
        first, end = (
            self.splat(self.emit(f"trunc i64 {x} to i32"), "int32", lanes) for x in (low, high)
        )
        return self.operate("and", self.operate("le", first, index), self.operate("lt", index, end))

    def reduce_lanes(self, op: str, x: Vector) -> Vector:
        """Returns the sum, maximum or minimum of the lanes, as a vector of one lane."""
        name = (_FLOAT_REDUCTIONS if x.is_float else _INTEGER_REDUCTIONS)[op]
        flags, start = ("reassoc", f"{x.element} -0.0, ") if name == "fadd" else ("", "")
        total = self.emit(f"call {flags} {x.element} @llvm.vector.reduce.{name}({start}{x})")
        return self.splat(total, x.dtype, 1)

    def shuffle(self, x: Vector, y: Vector, order: Iterable[int]) -> Vector:
        """Returns the lanes at `order`, counting through `x` and on through `y`."""
        picks = constants(tuple(order), "int32")
        return Vector(x.dtype, picks.lanes, self.emit(f"shufflevector {x}, {y}, {picks}"))

    def resize(self, x: Vector, lanes: int) -> Vector:
        """Truncates the vector, or pads it with undefined lanes."""
        if lanes == x.lanes:
            return x
        return self.shuffle(x, x._replace(name="poison"), (min(n, x.lanes) for n in range(lanes)))

    def interleave(self, vectors: Sequence[Vector]) -> Vector:
        """Returns one vector with lane 0 of each of `vectors`, then lane 1 of each, and so on."""
        lanes, parts = vectors[0].lanes, list(vectors)
        while len(parts) > 1:
            parts += parts[-1:] * (len(parts) % 2)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(x, y, range(2 * x.lanes)) for x, y in pairs]
        order = (index * lanes + lane for lane in range(lanes) for index in range(len(vectors)))
        return self.shuffle(parts[0], parts[0], order)

    def transpose(self, *vectors: Vector) -> list[Vector]:
        """Transposes a square whose side is a power of two, by log2(side) perfect shuffles."""
        rows, side = list(vectors), len(vectors)
        zipped = [lane // 2 + lane % 2 * side for lane in range(2 * side)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
            rows = [
                self.shuffle(*x, half) for x in pairs for half in (zipped[:side], zipped[side:])
            ]
        return rows
