"""An object file needs nothing but the C library, and never runs with a symbol unresolved."""

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch

import rra
from rra_kernels.cpu import linking
from rra_kernels.cpu.object_files import undefined_symbols
from tests.agents.toys import quick
from tests.kernels.test_capture import Holder
from tests.processes import python

EVERY_OPERATION = """
import hashlib, sys, numpy as np, rra, torch, warnings
from tests.kernels.test_capture import ELEMENTWISE, Holder
from tests.kernels.test_operations import FUNCTIONS
warnings.simplefilter("error", RuntimeWarning)
values, digest = np.linspace(0.1, 3, 12), hashlib.sha256()
last = rra.Aggregator(0.0, lambda r, s: r + 0.5 * s)
every = rra.agg.stack(*map(last.map_value, FUNCTIONS.values()))
found = [rra.returns(every, values.reshape(4, 3).astype("e"))]
sines = rra.agg.dsum(0.9).map_rewards(torch.sin)
found += [rra.returns(sines, values.reshape(4, 3)), rra.episode_returns(sines, values, [5, 7])]
for dtype in "fd":
    found += Holder(lambda x: tuple(each(x) for each in ELEMENTWISE)).run(values.astype(dtype))
for each in found:
    digest.update(each.tobytes())
print(digest.hexdigest(), "numba" in sys.modules)
"""
MATHS = "sin cos pow fmod floor rint fma"
C_LIBRARY = {"memcpy", "memset", *(x + size for x in MATHS.split() for size in ("", "f"))}
TARGETS = {  # each with what its system's libraries add
    ("x86_64-unknown-linux-gnu", "x86-64", ""): {"sincos", "sincosf"},
    ("x86_64-unknown-linux-gnu", "skylake-avx512", ""): {"sincos", "sincosf"},
    ("aarch64-unknown-linux-gnu", "generic", ""): {"sincos", "sincosf"},
    ("arm64-apple-darwin", "apple-m1", ""): {"__sincos_stret", "__sincosf_stret", "bzero"},
    ("x86_64-pc-windows-msvc-elf", "haswell", ""): {"__chkstk"},  # which ntdll exports
}


def test_every_operation_from_a_warm_cache_in_a_new_process(tmp_path):
    cold, warm = (python(EVERY_OPERATION, RRA_CACHE_DIR=tmp_path) for _ in range(2))
    assert (cold[1], warm) == ("True", [cold[0], "False"])


class ForEachTarget:
    """Stands in for the host's machine, and also builds each module for the others."""

    def __init__(self, machine):
        self.machine, self.needed = machine, {target: set() for target in TARGETS}

    def emit_object(self, module):
        for target, needed in self.needed.items():
            machine, theirs = linking.machine_for(*target), module.clone()
            theirs.triple, theirs.data_layout = target[0], str(machine.target_data)
            needed |= undefined_symbols(machine.emit_object(theirs))
        return self.machine.emit_object(module)

    @property
    def _as_parameter_(self):
        return self.machine._as_parameter_


def test_typical_objects_need_only_the_c_library_on_each_platform(monkeypatch):
    host = linking.machine_for(*linking.host())
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine, load = ForEachTarget(host), linking.load
    monkeypatch.setattr(
        linking, "load", lambda source, build: (build("kernel", machine), load(source, build))[1]
    )
    waves = rra.agg.dsum(0.91).map_rewards(lambda r: torch.sin(r) * torch.cos(r))
    rra.returns(waves, np.ones((9, 5000), np.float16))
    rra.episode_returns(waves, np.ones(9), [4, 5])
    Holder(lambda x: (x.log(), x.exp(), x.fmod(3), x.round(), x**1.5)).run(np.ones(5))
    quick("A2C", "Pendulum-v1", "dmax(0.91)").learn(8)
    for target, needed in machine.needed.items():
        assert {"pow", "fmod"} <= needed <= C_LIBRARY | TARGETS[target], target


def test_an_object_that_calls_what_is_not_there_is_refused(tmp_path, monkeypatch):
    def build(symbol, machine):
        text = f"declare void @absent() define void @{symbol}() {{ call void @absent() ret void }}"
        return machine.emit_object(llvm.parse_assembly(text))

    monkeypatch.setenv("RRA_CACHE_DIR", str(tmp_path))
    for _ in ("built", "cached"):
        with pytest.raises(OSError, match="calls absent, which this process does not have"):
            linking.load("calls what is absent", build)


def test_every_float16_is_read_exactly():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    found = rra.returns(rra.Aggregator(0.0, lambda r, s: r), values[None])[0]
    np.testing.assert_array_equal(found, values.astype(np.float32))
