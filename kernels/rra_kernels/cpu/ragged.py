"""Folds and shifts over episodes of different lengths, which lie end to end in one array.

Episode e is `rewards[edges[e]:edges[e + 1]]`.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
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
        table, held, block = floats(words[5]), stack({size} * 64), stack({inputs} * 64 * {width})
        lanes = integers(stack(24 * {width}))  # episode, position and steps left, for each
        for lane in range({width}):
            lanes[3 * lane], lanes[3 * lane + 2] = -1, 0
        ahead = edges[last]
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
                        lanes[3 * lane + 1] = edges[last + 1]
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
                lanes[3 * lane + 1] -= steps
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


def _transpose_into(out: Writer, block: str, name: str, dtype: str, ends: Sequence[str]) -> None:
    """Writes code that loads `count` steps of an input for each lane, and stores them by step."""
    item = ITEM_SIZES[dtype]
    for line in range(0, item * WIDTH * WIDTH, 64):
        out.line(f"prefetch({name} + ahead * {item} - {_PREFETCHED_BYTES - line})")
    loads = [f'load({name} + ({x} - back) * {item}, count, "{dtype}", {WIDTH}, 1)[0]' for x in ends]
    out.line(f"columns = transpose({', '.join(out.assign('r', loads))})")
    for k in range(WIDTH):
        out.line(f'store({block} + {64 * k}, {WIDTH}, "float64", (columns[{k}],))')


def _run_of_steps(out: Writer, step: Sequence[Node], dtypes: Mapping[str, str]) -> None:
    """Writes the loop that folds the next `steps` steps of each lane's episode into its state."""
    slots = [f"held + {64 * k}" for k in range(len(step))]
    before = out.assign("s", [f'load({x}, {WIDTH}, "float64", {WIDTH}, 1)[0]' for x in slots])
    ends = out.assign("end", [f"lanes[{3 * lane + 1}]" for lane in range(WIDTH)])
    with out.block(f"for done in range(0, steps, {WIDTH})"):
        out.line(f"count = min({WIDTH}, steps - done)")
        out.line("back = done + count")
        out.line(f"ahead -= count * {WIDTH}")
        blocks = {name: f"block + {64 * WIDTH * index}" for index, name in enumerate(dtypes)}
        for name, dtype in dtypes.items():
            _transpose_into(out, blocks[name], name, dtype, ends)
        with out.block("for k in range(count - 1, -1, -1)"):
            names = named(states(len(step)), before)
            for name, block in blocks.items():
                names[column(name)] = f"{name}_k"
                out.line(f'({name}_k,) = load({block} + 64 * k, {WIDTH}, "float64", {WIDTH}, 1)')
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


def folder(step: tuple[Node, ...], dtypes: Mapping[str, str]) -> Callable[..., None]:
    """Returns `fold(cpu, inputs, edges, table)`, which folds each episode from its last step.

    `dtypes` gives each input's name and type, in order, and the first is "rewards". `table` is
    float64 [episodes, size]. It holds the initial states, and receives the final ones.
    """
    out = Writer(lambda text: f"splat({text}, {WIDTH})")
    _run_of_steps(out, lower(step), dtypes)
    head = [f"{name} = words[{6 + n}]" for n, name in enumerate(list(dtypes)[1:])]
    for n in range(len(out.constants)):
        head.append(f"c{n} = splat(as_float(words[{6 + len(head)}]), {WIDTH})")
    run = "\n".join(" " * 12 + line for line in (*head, *out.lines))
    source = _HEAD + _FOLD.format(run=run, width=WIDTH, size=len(step), inputs=len(dtypes))
    launch = _launcher(source, out.constants)
    return lambda cpu, inputs, edges, table: launch(cpu, inputs[0], edges, table, *inputs[1:])


def shifter(dtype: str) -> Callable[..., None]:
    """Returns `shift(cpu, rewards, edges, amounts, out)`, which adds a float64 to each episode."""
    return _launcher(_HEAD + _SHIFT.format(width=2 * WIDTH, item=ITEM_SIZES[dtype], dtype=dtype))
