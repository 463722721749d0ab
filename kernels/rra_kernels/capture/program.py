"""Compiles a recording: machine code for each run of loops, between any calls back to Python."""

import struct
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import torch

from rra_kernels.capture import fusion
from rra_kernels.capture.builder import Buffers
from rra_kernels.capture.codegen import LoopNest
from rra_kernels.capture.loops import ITEM_SIZES, Loop
from rra_kernels.capture.recorder import Recorder
from rra_kernels.capture.tiling import Registers, collapsed, tile_for
from rra_kernels.cpu import linking, threads
from rra_kernels.simd.emitter import Emitter
from rra_kernels.simd.memory import advance

_CYCLES_TO_SPLIT_A_LOOP = 6_000
_WORK_TO_WAKE_THREADS = 10_000_000  # elements; once woken, they spin on the other cores for a while
_THREAD_NUMBER, _THREAD_COUNT, _BARRIER, _FIRST_BUFFER = range(4)  # the words of the argument

Place = tuple[int, int]
"""Which word of the argument holds a buffer's address, and how many bytes to add."""


def _registers() -> Registers:
    features = linking.host()[2].split(",")
    if "+avx512f" in features:
        return Registers(16, 32)
    return Registers(8, 16) if "+avx" in features else Registers(4, 32)


def _assembly(loops: Sequence[Loop], places: dict[int, Place], parallel: bool, symbol: str) -> str:
    """Returns the loops as an LLVM module. If `parallel`, each OpenMP thread must call it."""
    functions: dict[str, str] = {}  # equal loops, as of twin critics, share a function
    main = Emitter()

    def word(index: int) -> str:
        return main.emit(f"load ptr, ptr {advance(main, '%words', 'int64', index)}")

    part, parts, was_split = "0", "1", False
    if parallel:
        calls = (main.emit(f"call i32 {word(x)}()") for x in (_THREAD_NUMBER, _THREAD_COUNT))
        part, parts = (main.emit(f"zext i32 {x} to i64") for x in calls)
    for index, loop in enumerate(map(collapsed, loops)):
        tile, cycles = tile_for(loop, _registers())
        nest = LoopNest(loop, tile)
        name = functions.setdefault(nest.text, f"@loop{index}")
        pointers = ", ".join(
            "ptr "
            + advance(main, word(places[x][0]), "bool", places[x][1] + at * ITEM_SIZES[dtype])
            for (x, dtype), at in nest.starts.items()
        )
        split = parallel and bool(loop.shape) and cycles >= _CYCLES_TO_SPLIT_A_LOOP
        if index and (split or was_split):
            main.lines.append(f"call void {word(_BARRIER)}()")
        if split or not parallel:
            main.lines.append(f"call void {name}(i64 {part}, i64 {parts}, {pointers})")
        else:
            with main.loop(part, 1, 1, []):  # the first thread alone
                main.lines.append(f"call void {name}(i64 0, i64 1, {pointers})")
        was_split = split
    defined = [f"define internal void {name}{text}" for text, name in functions.items()]
    head = f"define void @{symbol}(ptr %words) {{"
    return "\n".join([*defined, head, *main.lines, "ret void", "}"])


class _Native:
    """A compiled run of loops, whose results do not depend on the number of threads."""

    def __init__(self, loops: list[Loop], arena: Any, offsets: dict[int, int], buffers: Buffers):
        touched = (x.label.buffer for loop in loops for x in (*loop.loads, *loop.stores))
        outer = [x for x in dict.fromkeys(touched) if x not in offsets]
        outer.sort(key=lambda x: x not in buffers.immovable)
        self._storages = [arena, *(buffers.storages[x] for x in outer)]
        count = 1 + len(buffers.immovable.intersection(outer))
        self._addresses, self._movable = (
            [x.data_ptr() for x in self._storages[:count]],
            self._storages[count:],
        )
        self._places = {x: (_FIRST_BUFFER, offset) for x, offset in offsets.items()}
        self._places |= {x: (_FIRST_BUFFER + index, 0) for index, x in enumerate(outer, 1)}
        self._pack = struct.Struct(f"{_FIRST_BUFFER + len(self._storages)}Q").pack
        elements = [np.prod(loop.sizes) for loop in loops]
        self._large = sum(elements) > _WORK_TO_WAKE_THREADS
        self._loops, self._kernels = loops, dict[bool, linking.Native]()
        self._compile(self._openmp() is not None)  # now, while a failure can still be undone

    def _openmp(self) -> tuple[int, ...] | None:
        return threads.openmp_functions() if self._large and torch.get_num_threads() > 1 else None

    def _compile(self, parallel: bool) -> linking.Native:
        def build(symbol: str, machine: Any) -> bytes:
            module = llvm.parse_assembly(_assembly(self._loops, self._places, parallel, symbol))
            module.verify()
            return bytes(machine.emit_object(module))

        content = [
            (x.shape, [(k.digest, v.digest) for k, v in x.stores.items()]) for x in self._loops
        ]
        self._kernels[parallel] = linking.load(
            repr((content, self._places, parallel, _registers())), build
        )
        return self._kernels[parallel]

    def __call__(self) -> None:
        # Asked each time, since `share_memory_` moves a tensor.
        addresses = *self._addresses, *map(torch.UntypedStorage.data_ptr, self._movable)
        if self._large and (openmp := self._openmp()):
            kernel = self._kernels.get(True) or self._compile(True)
            threads.run_on(torch.get_num_threads(), kernel, self._pack(*openmp, *addresses))
        else:
            (self._kernels.get(False) or self._compile(False))(self._pack(0, 0, 0, *addresses))


def program_of(recorder: Recorder) -> list[Callable[[], Any]]:
    """Returns the calls that replay the recording, on the same tensors."""
    storages, temporary = recorder.buffers.storages, recorder.buffers.temporary
    steps = fusion.fused(recorder.steps, temporary)
    offsets, size = fusion.arena_offsets(
        steps, {x: storages[x].nbytes() for x in sorted(temporary)}
    )
    arena = torch.zeros(size, dtype=torch.uint8, device="cpu").untyped_storage()
    program: list[Any] = []
    for are_loops, run in groupby(steps, lambda step: isinstance(step, Loop)):
        members: list[Any] = list(run)
        program += [_Native(members, arena, offsets, recorder.buffers)] if are_loops else members
    return program
