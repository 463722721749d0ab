"""Folds and shifts over episodes of different lengths, which lie end to end in one array.

Episode e is `rewards[edges[e]:edges[e + 1]]`.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rra_kernels.cpu.addresses import address
from rra_kernels.cpu.backend import ELEMENTS_PER_THREAD, Cpu, load_kernel
from rra_kernels.cpu.schedules import WIDTH
from rra_kernels.cpu.threads import run_on
from rra_kernels.graph import Node
from rra_kernels.launch import ITEM_SIZES
from rra_kernels.lowering import lower
from rra_kernels.scan import column, states
from rra_kernels.source import Writer, named

_PREFETCHED_BYTES = 1 << 15
_HEAD = """\
def kernel(words):
    rewards, edges, cuts, tasks = words[1], integers(words[2]), integers(words[3]), words[4]
    for _ in range(tasks):
        task = fetch_and_increment(words)
        if task >= tasks:
            break
        first, last = cuts[task], cuts[task + 1]
"""
# Each lane of a vector folds an episode from its end, and then takes the next one. The lanes read
# blocks of their own rewards, and a transposition turns those into steps.
_FOLD = """\
        table, held, block = floats(words[5]), stack({size} * 64), stack(64 * {width})
        lanes = integers(stack(24 * {width}))  # episode, address and steps left, for each
        for lane in range({width}):
            lanes[3 * lane], lanes[3 * lane + 2] = -1, 0
        ahead = rewards + edges[last] * {item} - {prefetched}
        while True:
            steps, busy = 1 << 62, -1
            for lane in range({width}):
                while lanes[3 * lane + 2] == 0 and (lanes[3 * lane] >= 0 or last > first):
                    episode = lanes[3 * lane]
                    for k in range({size} * (episode >= 0)):
                        table[episode * {size} + k] = floats(held)[k * {width} + lane]
                    lanes[3 * lane] = -1
                    if last > first:
                        last -= 1
                        lanes[3 * lane] = last
                        lanes[3 * lane + 1] = rewards + edges[last + 1] * {item}
                        lanes[3 * lane + 2] = edges[last + 1] - edges[last]
                        for k in range({size}):
                            floats(held)[k * {width} + lane] = table[last * {size} + k]
                if lanes[3 * lane] >= 0:
                    steps, busy = min(steps, lanes[3 * lane + 2]), lane
            if busy < 0:
                break
            for lane in range({width}):
                if lanes[3 * lane] < 0:  # an idle lane reads what a busy one does
                    lanes[3 * lane + 1] = lanes[3 * busy + 1]
{run}
            for lane in range({width}):
                lanes[3 * lane + 1] -= steps * {item}
                lanes[3 * lane + 2] -= steps * (lanes[3 * lane] >= 0)
"""
_SHIFT = """\
        amounts, out = floats(words[5]), words[6]
        for episode in range(first, last):
            amount, end = splat(amounts[episode], {width}), edges[episode + 1]
            for at in range(edges[episode], end, {width}):
                count = min({width}, end - at)
                (values,) = load(rewards + at * {item}, count, "{dtype}", {width}, 1)
                store(out + at * {item}, count, "{dtype}", (values + amount,))
"""


def _run_of_steps(out: Writer, step: Sequence[Node], dtype: str) -> None:
    """Writes the loop that folds the next `steps` rewards of each lane's episode into its state."""
    item, slots = ITEM_SIZES[dtype], [f"held + {64 * k}" for k in range(len(step))]
    before = out.assign("s", [f'load({x}, {WIDTH}, "float64", {WIDTH}, 1)[0]' for x in slots])
    ends = out.assign("end", [f"lanes[{3 * lane + 1}]" for lane in range(WIDTH)])
    with out.block(f"for done in range(0, steps, {WIDTH})"):
        out.line(f"count = min({WIDTH}, steps - done)")
        out.line(f"back = (done + count) * {item}")
        out.line(f"ahead -= count * {item * WIDTH}")
        for line in range(0, item * WIDTH * WIDTH, 64):
            out.line(f"prefetch(ahead + {line})")
        rows = out.assign("r", [f'load({x} - back, count, "{dtype}", {WIDTH}, 1)[0]' for x in ends])
        out.line(f"columns = transpose({', '.join(rows)})")
        for k in range(WIDTH):
            out.line(f'store(block + {64 * k}, {WIDTH}, "float64", (columns[{k}],))')
        with out.block("for k in range(count - 1, -1, -1)"):
            out.line(f'(reward,) = load(block + 64 * k, {WIDTH}, "float64", {WIDTH}, 1)')
            names = named(states(len(step)), before) | {column("rewards"): "reward"}
            out.assign("s", out.assign("after", out.express(step, names)))
    for slot, name in zip(slots, before, strict=True):
        out.line(f'store({slot}, {WIDTH}, "float64", ({name},))')


def _launcher(source: str, constants: Sequence[float] = ()) -> Callable[..., None]:
    """Returns a function that runs the kernel, with about as many rewards for each thread."""
    native, numbers = load_kernel(source), np.array(constants).tobytes()

    def launch(cpu: Cpu, rewards: Any, edges: Any, *others: Any) -> None:
        tasks = max(min(cpu.threads, len(rewards) // ELEMENTS_PER_THREAD, len(edges) - 1), 1)
        cuts = np.array([0, len(edges) - 1])
        if tasks > 1:
            cuts = edges.searchsorted(np.arange(tasks + 1) * len(rewards) // tasks)
            cuts[-1] = len(edges) - 1
        words = [0, *map(address, (rewards, edges, cuts)), tasks, *map(address, others)]
        packed = struct.pack(f"{len(words)}Q", *words) + numbers
        native(packed) if tasks == 1 else run_on(cpu.threads, native, packed)

    return launch


def folder(step: tuple[Node, ...], dtype: str) -> Callable[..., None]:
    """Returns `fold(cpu, rewards, edges, table)`, which folds each episode from its last reward.

    `table` is float64 [episodes, size]. It holds the initial states, and receives the final ones.
    """
    out = Writer(lambda text: f"splat({text}, {WIDTH})")
    _run_of_steps(out, lower(step), dtype)
    numbers = (
        f"c{n} = splat(as_float(words[{6 + n}]), {WIDTH})" for n in range(len(out.constants))
    )
    run = "\n".join(" " * 12 + line for line in (*numbers, *out.lines))
    sizes = {"size": len(step), "item": ITEM_SIZES[dtype], "prefetched": _PREFETCHED_BYTES}
    return _launcher(_HEAD + _FOLD.format(run=run, width=WIDTH, **sizes), out.constants)


def shifter(dtype: str) -> Callable[..., None]:
    """Returns `shift(cpu, rewards, edges, amounts, out)`, which adds a float64 to each episode."""
    return _launcher(_HEAD + _SHIFT.format(width=2 * WIDTH, item=ITEM_SIZES[dtype], dtype=dtype))
