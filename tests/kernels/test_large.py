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
