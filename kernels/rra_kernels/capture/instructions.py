"""Prints operations on vectors as LLVM's assembly language."""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np

from rra_kernels.capture.loops import ITEM_SIZES
from rra_kernels.capture.tiling import WIDEST_STRIDE

_ELEMENTS = {"bool": "i1", "byte": "i8", "int32": "i32", "int64": "i64", "pointer": "ptr"}
_ELEMENTS |= {"float32": "float", "float64": "double"}
_SUFFIXES = _ELEMENTS | {"float32": "f32", "float64": "f64"}
_FLOAT = {"add": "fadd contract", "sub": "fsub contract", "mul": "fmul contract", "div": "fdiv"}
_FLOAT |= {"fmod": "frem", "lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}
_WHOLE = {op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")} | {"fmod": "srem"}
_WHOLE |= {"lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq", "ne": "icmp ne"}
_HORIZONTAL = {"add": ("fadd", "add"), "maximum": ("fmaximum", "smax")}
_HORIZONTAL |= {"minimum": ("fminimum", "smin")}


class Vector(NamedTuple):
    dtype: str
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {_ELEMENTS[self.dtype]}>"

    @property
    def suffix(self) -> str:
        return f"v{self.lanes}{_SUFFIXES[self.dtype]}"

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(value: float, dtype: str, lanes: int) -> Vector:
    if dtype.startswith("float"):
        with np.errstate(over="ignore"):
            text = "0x" + struct.pack(">d", np.array(value, dtype)).hex()
    elif dtype == "bool":
        text = str(bool(value)).lower()
    else:
        text = str(int(min(max(value, -(2**63)), 2**63 - 1)))
    return Vector(dtype, lanes, f"splat ({_ELEMENTS[dtype]} {text})")


def _listed(values: Sequence[int], dtype: str) -> Vector:
    element = _ELEMENTS[dtype]
    return Vector(dtype, len(values), f"<{', '.join(f'{element} {x}' for x in values)}>")


class Function:
    """A function's lines. An instruction that it has already is not printed again."""

    def __init__(self, declarations: set[str]) -> None:
        self.lines = ["start:"]
        self._declarations, self._numbers = declarations, count()
        self._known: dict[str, str] = {}

    def emit(self, instruction: str) -> str:
        if instruction not in self._known:
            self._known[instruction] = f"%v{next(self._numbers)}"
            self.lines.append(f"{self._known[instruction]} = {instruction}")
        return self._known[instruction]

    @contextmanager
    def counting(
        self, start: object, stop: object, step: int, carried: list[Vector]
    ) -> Iterator[str]:
        """A loop. Its body replaces the `carried` values; after it, they are the last ones."""
        n, first, known = next(self._numbers), list(carried), self._known
        carried[:] = phis = [x._replace(name=f"%c{n}.{k}") for k, x in enumerate(carried)]
        self.lines += [f"br label %enter{n}", f"enter{n}:", f"br label %test{n}", f"test{n}:"]
        top = len(self.lines)
        self.lines += [
            f"%i{n} = phi i64 [{start}, %enter{n}], [%next{n}, %end{n}]",
            f"%more{n} = icmp slt i64 %i{n}, {stop}",
            f"br i1 %more{n}, label %body{n}, label %done{n}",
            f"body{n}:",
        ]
        self._known = dict(known)
        yield f"%i{n}"
        self.lines += [f"br label %end{n}", f"end{n}:", f"%next{n} = add nsw i64 %i{n}, {step}"]
        self.lines += [f"br label %test{n}", f"done{n}:"]
        self.lines[top:top] = [
            f"{phi.name} = phi {phi.type} [{before.name}, %enter{n}], [{after.name}, %end{n}]"
            for phi, before, after in zip(phis, first, carried, strict=True)
        ]
        carried[:], self._known = phis, known

    def _intrinsic(self, result: str, name: str, *args: object) -> str:
        """The call's text. Each argument is a vector, or text that begins with its type."""
        types = [x.type if isinstance(x, Vector) else str(x).split()[0] for x in args]
        self._declarations.add(f"declare {result} @llvm.{name}({', '.join(types)})")
        return f"{result} @llvm.{name}({', '.join(map(str, args))})"

    def _like(self, x: Vector, instruction: str, dtype: str | None = None) -> Vector:
        return Vector(dtype or x.dtype, x.lanes, self.emit(instruction))

    def _convert(self, how: str, x: Vector, dtype: str) -> Vector:
        return self._like(x, f"{how} {x} to {x._replace(dtype=dtype).type}", dtype)

    def cast(self, x: Vector, dtype: str) -> Vector:
        if dtype == "bool":
            return self.operate("ne", x, constant(0, x.dtype, x.lanes))
        if x.dtype == "bool":
            return self.operate("where", x, *(constant(each, dtype, x.lanes) for each in (1, 0)))
        if x.is_float and dtype != "int64":
            return self._convert("fpext" if dtype == "float64" else "fptrunc", x, dtype)
        whole = self._convert("fptosi" if x.is_float else "sitofp", x, dtype)
        return self._like(whole, f"freeze {whole}")  # NaN gives some number, and not poison

    def operate(self, op: str, x: Vector, *others: Vector) -> Vector:
        instruction = (_FLOAT if x.is_float else _WHOLE).get(op)
        if instruction:
            dtype = "bool" if "cmp" in instruction else None
            return self._like(x, f"{instruction} {x}, {others[0].name}", dtype)
        if op == "where":
            return self._like(others[0], f"select {x}, {others[0]}, {others[1]}")
        if op in ("maximum", "minimum"):  # NaN wins, as in torch
            (y,) = others
            passed = self.operate("lt", *((x, y) if op == "maximum" else (y, x)))
            if x.is_float and y.name.startswith("%"):
                passed = self.operate("or", passed, self.operate("ne", y, y))
            return self.operate("where", passed, y, x)
        if op == "not":
            return self.operate("xor", x, constant(1, "bool", x.lanes))
        if op == "neg":
            return self.operate("mul", x, constant(-1, x.dtype, x.lanes))
        if op == "two_to":
            bias, place = (constant(each, "int32", x.lanes) for each in (127, 23))
            whole = self._convert("fptosi", x, "int32")
            exponent = self.operate("add", self._like(whole, f"freeze {whole}"), bias)
            return self._convert("bitcast", self.operate("shl", exponent, place), "float32")
        if not x.is_float:
            whole = self.operate(op, *(self.cast(each, "float64") for each in (x, *others)))
            return self.cast(whole, x.dtype)
        name = f"{'fabs' if op == 'abs' else op}.{x.suffix}"
        return self._like(x, "call " + self._intrinsic(x.type, name, x, *others))

    def horizontal(self, op: str, x: Vector) -> Vector:
        """A vector of one lane: `op` over all of them."""
        name, element = _HORIZONTAL[op][not x.is_float], _ELEMENTS[x.dtype]
        start = [f"{element} -0.0"] * (name == "fadd")
        call = self._intrinsic(element, f"vector.reduce.{name}.{x.suffix}", *start, x)
        total = self.emit(f"call {'reassoc ' * (name == 'fadd')}{call}")
        inserted = f"insertelement <1 x {element}> poison, {element} {total}, i32 0"
        return Vector(x.dtype, 1, self.emit(inserted))

    def shuffle(self, x: Vector, y: Vector, order: Iterable[int]) -> Vector:
        picks = _listed(list(order), "int32")
        return Vector(x.dtype, picks.lanes, self.emit(f"shufflevector {x}, {y}, {picks}"))

    def resized(self, x: Vector, lanes: int) -> Vector:
        """Any new lanes hold nothing."""
        if lanes == x.lanes:
            return x
        return self.shuffle(x, x._replace(name="poison"), (min(n, x.lanes) for n in range(lanes)))

    def transposed(self, rows: list[Vector]) -> list[Vector]:
        """Of a square whose side is a power of two: so many perfect shuffles."""
        side = len(rows)
        zipped = [lane // 2 + lane % 2 * side for lane in range(2 * side)]
        for _ in range(int(math.log2(side))):
            pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
            rows = [
                self.shuffle(*x, half) for x in pairs for half in (zipped[:side], zipped[side:])
            ]
        return rows

    def moved(self, pointer: str, dtype: str, elements: object) -> str:
        if not elements:
            return pointer
        return self.emit(f"getelementptr [{ITEM_SIZES[dtype]} x i8], ptr {pointer}, i64 {elements}")

    def _pointers(self, pointer: str, dtype: str, stride: int, offsets: Vector) -> Vector:
        steps = _listed([lane * stride for lane in range(offsets.lanes)], "int64")
        offsets = self.operate("add", offsets, steps)
        text = f"getelementptr [{ITEM_SIZES[dtype]} x i8], ptr {pointer}, {offsets}"
        return self._like(offsets, text, "pointer")

    def load(
        self, pointer: str, dtype: str, lanes: int, stride: int, offsets: Vector | None = None
    ) -> Vector:
        """Elements `stride` apart, and each a further `offsets` along."""
        empty = Vector("byte" if dtype == "bool" else dtype, lanes, "poison")
        if offsets or (stride > WIDEST_STRIDE and lanes > 1):
            pointers = self._pointers(
                pointer, dtype, stride, offsets or constant(0, "int64", lanes)
            )
            args = pointers, "i32 1", constant(1, "bool", lanes), empty
            call = self._intrinsic(empty.type, f"masked.gather.{empty.suffix}.v{lanes}p0", *args)
            x = self._like(empty, f"call {call}")
        else:
            span = empty._replace(lanes=(lanes - 1) * stride + 1)
            x = self._like(span, f"load {span.type}, ptr {pointer}, align 1")
            if span.lanes != lanes:
                x = self.shuffle(x, span, (lane * stride for lane in range(lanes)))
        return self.cast(x, "bool") if dtype == "bool" else x

    def store(self, pointer: str, x: Vector, stride: int, offsets: Vector | None = None) -> None:
        dtype, lanes = x.dtype, x.lanes
        if dtype == "bool":
            x = self._convert("zext", x, "byte")
        if not offsets and (stride == 1 or lanes == 1):
            self.lines.append(f"store {x}, ptr {pointer}, align 1")
            return
        if offsets or stride > WIDEST_STRIDE:
            pointers = self._pointers(
                pointer, dtype, stride, offsets or constant(0, "int64", lanes)
            )
            name = f"masked.scatter.{x.suffix}.v{lanes}p0"
            args = x, pointers, "i32 1", constant(1, "bool", lanes)
        else:
            places = range(lanes * stride)
            x = self.shuffle(x, x, (place // stride for place in places))
            mask = _listed([int(place % stride == 0) for place in places], "bool")
            name, args = f"masked.store.{x.suffix}.p0", (x, f"ptr {pointer}", "i32 1", mask)  # type: ignore[assignment]
        self.lines.append("call " + self._intrinsic("void", name, *args))
