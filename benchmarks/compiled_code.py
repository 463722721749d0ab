"""Compiles the Triton kernels for sm_80 and sm_90, without a GPU, and reads the result."""

import re
import subprocess
import tempfile
from pathlib import Path

import torch
import triton
from timing import header, row

import rra
from rra.algebra.quantities import bound_to_columns
from rra.targets.calls import Call
from rra_kernels.gpu import ragged
from rra_kernels.gpu.backend import Gpu, compiled_for
from rra_kernels.scan import states

CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
H100 = Gpu(torch.device("cuda"), processors=132)
CASES = [
    ("gae", "dsum(0.99)", (128, 4096), None),
    ("gae", "dsum(0.99)", (4096, 512), None),
    ("gae", "dsum(0.99)", (512, 65536), None),
    ("gae", "dmax(0.99)", (1_000_000, 1), None),
    ("gae", "sharpe()", (512, 16384), None),
    ("gae", "sharpe()", (512, 65536), None),
    ("gae", "worst_mean(3) + logsumexp(1)", (128, 4096), None),
    ("gae", "dsum(0.99)", (128, 4096), 3),
    ("running", "mean()", (4096, 64), None),
    ("running", "mean()", (4096, 3), None),
]


def launches(function, text, shape, n_step):
    objective = rra.parse(text)
    statistics = torch.empty(*shape, objective.size, device="meta") if function == "gae" else None
    flags = torch.empty(shape, dtype=torch.bool, device="meta")
    tensors = torch.empty(shape, device="meta"), flags, flags, statistics, statistics
    forms = [x if x is None else (x.dtype, x.shape, x.stride(), H100.device) for x in tensors]
    job = Call(function, objective, 0.95 if function == "gae" else 1.0, n_step, forms)
    return [launch for launch, _ in job.plan(H100).steps]


def usage_of(compiled):
    """Registers a thread, and bytes spilled."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output([CUOBJDUMP, "--dump-resource-usage", file.name], text=True)
    return [int(re.search(rf"{name}:(\d+)", usage)[1]) for name in ("REG", "STACK")]


def ragged_kernels():
    fold = rra.parse("stack(sharpe(), dsum(0.99))").fold
    step = bound_to_columns(fold.stepped(states(len(fold.statistics))), fold.inputs)
    shared = {"rewards": "*fp32", "edges": "*i64"}
    rest = {"table": "*fp64", "constants": "*fp64", "episodes": "i32"}
    yield (
        "fold",
        ragged.fold_source(step)[0],
        shared | rest,
        1,
    )
    yield "shift", ragged.SHIFT, shared | {"amounts": "*fp64", "out": "*fp32"}, 4


if __name__ == "__main__":
    header("Triton kernels, compiled ahead of time", "call", "T x B", "segments x rows x lanes",
           "card", "registers", "spilled bytes")  # fmt: skip
    for function, text, shape, n_step in CASES:
        for launch in launches(function, text, shape, n_step):
            tile = H100.tile(launch)
            kind = f"{tile.segments} x {tile.depth} x {tile.lanes}"
            for capability in (80, 90):
                call = f"{function} {text}" + f", n_step={n_step}" * bool(n_step)
                row(
                    call,
                    "{} x {}".format(*shape),
                    kind,
                    f"sm_{capability}",
                    *usage_of(H100.compile_ahead(launch, capability)),
                )
    header("Over ragged episodes", "kernel", "card", "registers", "spilled bytes")
    for name, source, signature, warps in ragged_kernels():
        for capability in (80, 90):
            compiled = compiled_for(capability, source, signature, [], {"num_warps": warps})
            row(name, f"sm_{capability}", *usage_of(compiled))
