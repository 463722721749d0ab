"""Offsets past 2^31."""

import os

import numpy as np
import pytest
import torch

import rra

ROWS, LANES = 1025, 1 << 21


def test_an_input_of_more_than_two_billion_elements(run):
    """Three rows, 2^30 + 1 bytes apart. Untouched zeros take no memory."""
    stride = (1 << 30) + 1
    memory = torch.from_numpy(np.zeros(2 * stride + 16, np.uint8)).to(run.device or "cpu")
    rewards = memory.as_strided((3, 16), (stride, 1))
    rewards[:] = torch.tensor([[1], [2], [4]])
    assert run(rra.returns, "total()", rewards)[:, -1].tolist() == [7, 6, 4]


def _has_memory():
    if torch.cuda.is_available():
        return torch.cuda.mem_get_info()[0] > 12e9
    return (
        hasattr(os, "sysconf") and os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 20e9
    )


@pytest.mark.skipif(not _has_memory(), reason="the output takes 9 GB")
def test_an_output_of_more_than_two_billion_elements():
    rewards = torch.ones(1, 1, device="cuda" if torch.cuda.is_available() else "cpu")
    found = rra.returns("total()", rewards.expand(ROWS, LANES))
    assert found[:, -1].tolist() == found[:, 0].tolist() == list(range(ROWS, 0, -1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="the interpreter would take hours")
@pytest.mark.parametrize("text", ["dsum(0.99)", "dmax(0.99) + mean()", "max_drawdown()"])
@pytest.mark.parametrize("ends", [0.0, 0.002])
@pytest.mark.parametrize(
    "shape", [(300_007, 1), (70_001, 3), (20_011, 50), (3001, 1001), (515, 4096), (67, 70_000)]
)
def test_cuda_agrees_with_the_cpu_on_each_kind_of_tile(text, ends, shape):
    objective, random = rra.parse(text), torch.Generator().manual_seed(0)
    values = 1 + torch.rand(2, *shape, objective.size, generator=random)
    given = {
        "rewards": 0.01 * torch.randn(shape, generator=random),
        "terminated": torch.rand(shape, generator=random) < ends,
        "values": values[0],
        "next_values": values[1],
    }
    found = rra.gae(objective, **{name: x.cuda() for name, x in given.items()}, lam=0.999)
    torch.testing.assert_close([x.cpu() for x in found], rra.gae(objective, **given, lam=0.999))
