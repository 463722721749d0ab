"""Triton's form of the kernels in `cpu.ragged`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from rra_kernels.gpu.backend import Gpu, define
from rra_kernels.gpu.codegen import EXTREMES, writer
from rra_kernels.graph import Node
from rra_kernels.lowering import lower
from rra_kernels.scan import column, states
from rra_kernels.source import named

_EPISODES = 32  # for each program: a warp's worth, one to a thread
_UNROLLED = 8  # steps, so that a thread uses all of each sector that it reads
SHIFT = """
@triton.jit
def kernel(rewards, edges, amounts, out):
    episode = tl.program_id(0)
    at, end = tl.load(edges + episode), tl.load(edges + episode + 1)
    amount = tl.load(amounts + episode)
    while at < end:
        places = at + tl.arange(0, 512)
        values = tl.load(rewards + places, places < end).to(tl.float64)
        tl.store(out + places, values + amount, places < end)
        at += 512
"""


def fold_source(
    step: tuple[Node, ...], inputs: Sequence[str] = ("rewards",)
) -> tuple[str, list[float]]:
    """Returns the fold's Triton source, and the numbers that it takes as `constants`."""
    out, size, step = writer(), len(step), lower(step)
    out.line('@triton.jit(do_not_specialize=["episodes"])')
    with out.block(f"def kernel({', '.join(inputs)}, edges, table, constants, episodes)"):
        out.line(
            f"episode = tl.program_id(0).to(tl.int64) * {_EPISODES} + tl.arange(0, {_EPISODES})"
        )
        out.line("inside = episode < episodes")
        out.line("start = tl.load(edges + episode, inside, 0)")
        out.line("end = tl.load(edges + episode + 1, inside, 0)")
        slots = [f"table + episode * {size} + {k}" for k in range(size)]
        before, head = out.assign("s", [f"tl.load({x}, inside)" for x in slots]), len(out.lines)
        with out.block("while tl.max(end - start) > 0"):
            backs = range(1, 2 + (_UNROLLED - 1) // size)
            valid = out.assign("valid", [f"end - {back} >= start" for back in backs])
            for name in inputs:
                pairs = zip(backs, valid, strict=True)
                out.assign(f"{name}_", [f"tl.load({name} + end - {x}, {y})" for x, y in pairs])
            for index, taken in enumerate(valid):
                names = named(states(size), before)
                names |= {column(name): f"{name}_{index}.to(tl.float64)" for name in inputs}
                after = out.assign("after", out.express(step, names))
                out.assign("s", map(f"tl.where({taken}, {{}}, {{}})".format, after, before))
            out.line(f"end -= {len(backs)}")
        for slot, name in zip(slots, before, strict=True):
            out.line(f"tl.store({slot}, {name}, inside)")
    out.lines[head:head] = [
        f"    c{n} = tl.load(constants + {n})" for n in range(len(out.constants))
    ]
    return "\n".join([*EXTREMES, *out.lines, ""]), out.constants


def _launch(gpu: Gpu, source: str, programs: int, *arguments: Any, warps: int) -> None:
    with torch.cuda.device(gpu.device.index if gpu.device.type == "cuda" else -1):
        define(source)[programs,](*arguments, num_warps=warps)


def folder(step: tuple[Node, ...], dtypes: Mapping[str, str]) -> Callable[..., None]:
    source, numbers = fold_source(step, list(dtypes))

    def fold(gpu: Gpu, inputs: Any, edges: Any, table: Any) -> None:
        arguments = *inputs, edges, table, table.new_tensor([*numbers, 0]), len(table)
        _launch(gpu, source, -(-len(table) // _EPISODES), *arguments, warps=1)

    return fold


def shifter(dtype: str) -> Callable[..., None]:
    def shift(gpu: Gpu, rewards: Any, edges: Any, amounts: Any, out: Any) -> None:
        _launch(gpu, SHIFT, len(amounts), rewards, edges, amounts, out, warps=4)

    return shift
