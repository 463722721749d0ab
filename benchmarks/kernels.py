"""The CPU kernels beside a copy of their bytes, their memory, and the time of a first call."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import torch
from timing import header, machine, microseconds, row

import rra

RMS = rra.Aggregator(
    init=(0.0, 0.0),
    update=lambda r, s: (s[0] + 1, s[1] + r * r),
    post=lambda s: torch.sqrt(s[1] / s[0]),
    name="a user's RMS",
)
TEXTS = "dsum(0.99)", "dmax(0.99)", "mean()", "sharpe()"
MORE_TEXTS = "max_drawdown()", "worst_mean(5)", "logsumexp(1)"
OF_TWO_QUANTITIES = (
    "total() - 0.5*max().of(speed)",
    "reach_avoid(goal, safe)",
    "dsum(0.99).of(reward[0] - 2*reward[1])",
    "minimum(total().of(reward[0]), total().of(reward[1]))",
)
SHAPES = [(4096, 4096), (3000, 5001), (300_000, 50), (10_000_000, 1)]
FIRST_CALL = """
import time, numpy, rra
from rra import agg, gae
start = time.perf_counter()
x = numpy.ones((100, 16), "float32")
s = numpy.ones((100, 16, 4), "float32")
gae(agg.dsum(0.99) - agg.variance(), x, values=s, next_values=s, terminated=x < 0)
print(time.perf_counter() - start)
"""


def call(function, objective, shape):
    """The call, and the bytes that it must read and write."""
    random = np.random.default_rng(0)
    # The parts of a vector reward lie side by side in one array, as an environment gives them.
    is_vector = "reward[0]" in objective.inputs
    shapes = {"reward": (*shape, 2)} if is_vector else dict.fromkeys(objective.inputs, shape)
    quantities = {key: 0.01 * random.standard_normal(x, np.float32) for key, x in shapes.items()}
    given = {"terminated": random.random(shape, np.float32) < 0.01}
    if function is rra.gae:
        for name in ("values", "next_values"):
            given[name] = 1 + random.random((*shape, objective.size), np.float32)
    outputs = function(objective, quantities, **given)
    outputs = outputs if function is rra.gae else [outputs]
    sizes = [sum(x.nbytes for x in each) for each in ((quantities | given).values(), outputs)]
    return lambda: function(objective, quantities, **given), *sizes


def copier(read, written):
    """Moves as many bytes, on all threads, into memory that is already mapped."""
    source, target = torch.ones(2, (read + written) // 8)
    return lambda: target.copy_(source)


def speed():
    columns = [(function, shape) for function in (rra.returns, rra.gae) for shape in SHAPES]
    header(
        f"Milliseconds a call on float32, and as a multiple of copying the bytes ({machine()})",
        "objective",
        *(f"`{function.__name__}` {rows:,} x {lanes:,}" for function, (rows, lanes) in columns),
    )
    for objective in [*map(rra.parse, TEXTS), RMS, *map(rra.parse, MORE_TEXTS + OF_TWO_QUANTITIES)]:
        cells = []
        for function, shape in columns:
            kernel, *sizes = call(function, objective, shape)
            ours, copy = microseconds(kernel, copier(*sizes))
            cells.append(f"{ours / 1000:.2f} ({ours / copy:.1f}x)")
        row(objective, *cells)


def memory():
    header("Peak memory beyond the outputs, `gae` of sharpe()", "T x B", "outputs, MB", "extra, kB")
    for shape in SHAPES:
        kernel, _, written = call(rra.gae, rra.agg.sharpe(), shape)
        held = kernel()  # or the next call would reuse its memory, unseen
        tracemalloc.start()
        kernel()
        extra = tracemalloc.get_traced_memory()[1] - written
        tracemalloc.stop()
        del held
        row(f"{shape[0]:,} x {shape[1]:,}", written / 1e6, extra / 1e3)


def first_call():
    header("A first call, in seconds", "new objective", "in a later process")
    with tempfile.TemporaryDirectory() as cache:
        command, environment = (
            [sys.executable, "-c", FIRST_CALL],
            os.environ | {"RRA_CACHE_DIR": cache},
        )
        row(*(float(subprocess.check_output(command, env=environment)) for _ in range(2)))


if __name__ == "__main__":
    speed()
    memory()
    first_call()
