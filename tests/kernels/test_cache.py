"""Compiled kernels on disk, and in other processes."""

import os
import sys

import numpy as np
import pytest

import rra
from rra_kernels.cpu import cache, linking
from tests.processes import python

CALL = """
import sys
sys.modules.update(dict.fromkeys(["gymnasium", "pandas", "rich", "safetensors", "tyro"]))
import rra
print(rra.returns(rra.agg.dsum({gamma}), [1.0, 2.0])[0], "numba" in sys.modules)
"""
FORK = """
import multiprocessing, numpy, rra, torch

def work(_=None):
    return float(rra.returns("total()", numpy.ones((600, 1024), "f"))[0].min())

torch.set_num_threads(2)
torch.ones(1 << 22).sum()  # starts OpenMP's threads, which a forked child lacks
for _ in range(2):  # before the parent has imported the kernels, and after
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(*pool.map(work, range(2)), work())
"""
FORK_AFTER_TRAINING = """
import multiprocessing, rra, torch

def train():
    network = lambda n: torch.nn.Sequential(torch.nn.Linear(n, 512), torch.nn.LayerNorm(512))
    print(rra.SAC("Pendulum-v1", "dsum(0.9)", learning_starts=10, network=network).learn(12).steps)

torch.set_num_threads(2)
train()
child = multiprocessing.get_context("fork").Process(target=train, daemon=True)
child.start()
child.join(60)
"""


def test_a_later_process_compiles_nothing_and_damage_does_no_harm(tmp_path):
    def call(gamma, folder=tmp_path):
        return python(CALL.format(gamma=gamma), RRA_CACHE_DIR=str(folder))

    assert call(0.5) == ["2.0", "True"]
    assert call(0.25) == ["1.5", "False"]
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:200] + bytes(400) + whole[600:])
    assert call(0.5) == ["2.0", "True"]
    assert call(0.5) == ["2.0", "False"]
    assert call(0.5, entry / "cannot be made") == ["2.0", "True"]


def test_new_numbers_compile_nothing():
    def call(gamma, weight, lam):
        objective = rra.agg.dsum(gamma) - weight * rra.agg.dmax(0.5)
        rra.returns(objective, np.ones((3, 20)), next_values=np.ones((3, 20, 2)), lam=lam)
        return len(linking._loaded)

    assert call(0.9, 0.3, 0.95) == call(0.5, 0.5, 0.5) == call(0.1, 7, 0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_in_forked_workers():
    assert python(FORK) == ["600.0"] * 6


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_training_in_a_fork_of_a_process_that_has_used_threads():
    assert python(FORK_AFTER_TRAINING, PYTHONUNBUFFERED=1) == ["12", "12"]


def test_the_cache_keeps_to_its_size_and_what_is_in_use_and_others_files(tmp_path, monkeypatch):
    monkeypatch.setenv("RRA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 100_000)
    (tmp_path / "kernel_notes").write_bytes(bytes(200_000))
    used, *others = (cache.symbol_for(bytes([number])) for number in range(40))
    cache.write(used, b"used")
    for age, symbol in enumerate(others):
        cache.write(symbol, bytes(8000))
        os.utime(tmp_path / symbol, (age, age))
        assert cache.read(used) == b"used"
    kept = [x for x in others if (tmp_path / x).exists()]
    assert kept == others[-len(kept) :]
    assert 70_000 < sum((tmp_path / x).stat().st_size for x in kept) <= 100_000
    assert (tmp_path / "kernel_notes").exists()
