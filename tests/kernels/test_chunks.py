"""Long, narrow input is cut into chunks, which must not show in the results."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rra
from rra.targets.calls import INPUTS, Call
from rra_kernels import reference
from rra_kernels.cpu.backend import Cpu
from rra_kernels.gpu.backend import Gpu
from rra_kernels.planning import Plan
from tests.definitions import batch

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
SMOOTHED = rra.Aggregator(0.0, lambda r, s: s + 0.1 * (r - s))
CLAMPED = rra.Aggregator(0.0, lambda r, s: torch.clamp(r + 0.9 * s, -0.5, 0.5))


class ChunkedCpu(Cpu):
    def chunks(self, launch):
        return 5


class ChunkedGpu(Gpu):
    def chunks(self, launch):
        return 3

    def tile(self, launch):
        tile = super().tile(launch)
        return tile._replace(segments=min(tile.segments, 4), depth=2, prefetch=True)


@pytest.fixture(params=["numba", "triton"])
def backend(request):
    if request.param == "numba":
        return ChunkedCpu(threads=2)
    pytest.importorskip("triton")
    return ChunkedGpu(DEVICE, processors=4)


def check(backend, job, arrays, start=None):
    given = {name: x.reshape(*x.shape[:2], -1) for name, x in arrays.items()}
    right = reference.run(job.scan, given, start)
    plan = Plan(
        job.scan, job.layouts, arrays["rewards"].shape, "float64", backend, start is not None
    )
    assert len(plan.steps) == 3
    buffers = [*arrays.values(), *map(np.empty_like, right), *([] if start is None else [start])]
    device = DEVICE if isinstance(backend, Gpu) else "cpu"
    buffers = [torch.from_numpy(x).contiguous().to(device) for x in buffers]
    with np.errstate(all="ignore"):
        plan.run(buffers)
    for found, expected in zip(buffers[len(arrays) :], right, strict=False):
        assert_allclose(found.cpu().numpy(), expected, rtol=1e-9, atol=1e-9)


def job_for(function, objective, lam, arrays):
    given = [arrays.get(name) for name in INPUTS]
    forms = [x if x is None else (x.dtype, x.shape, x.strides, None) for x in given]
    return Call(function, objective, lam, None, forms)


@pytest.mark.parametrize(
    "objective",
    ["dsum(0.9, terminal=2)", "dmax(0.9) + min()", "sharpe()", "growth()", SMOOTHED, CLAMPED],
    ids=str,
)
@pytest.mark.parametrize(("lanes", "ends"), [(1, 0.0), (3, 0.05), (9, 0.05)])
def test_gae_in_chunks(backend, objective, lanes, ends):
    size = rra.algebra.as_objective(objective).size
    values = np.random.default_rng(0).uniform(1, 2, (2, 61, lanes, size))
    arrays = dict(zip(INPUTS, [*batch(61, lanes, ends=ends), *values], strict=True))
    check(backend, job_for("gae", objective, 0.9, arrays), arrays)


def test_a_forward_scan_in_chunks_from_a_given_start(backend):
    arrays = dict(zip(INPUTS, batch(61, 2, ends=0.03), strict=False))
    start = np.array([[3.0, 1.5, 2.0], [1.0, -1.0, -1.0]])
    check(backend, job_for("running", "mean() + max()", 1.0, arrays), arrays, start)


def test_a_vanishing_discount_meets_an_infinite_start(backend):
    arrays = {"rewards": np.abs(batch(61, 1)[0])}
    check(backend, job_for("returns", "dmax(1e-30)", 1.0, arrays), arrays)


@pytest.mark.parametrize("lanes", [1, 9])
def test_a_chunk_is_read_back_to_the_last_reset_of_every_lane(backend, lanes):
    """The last lane ends no episode, and the others one at every fifth row."""
    terminated = np.zeros((61, lanes), bool)
    terminated[::5, :-1] = True
    arrays = {"rewards": batch(61, lanes)[0], "terminated": terminated}
    check(backend, job_for("returns", "total() + dmax(0.9)", 1.0, arrays), arrays)


@pytest.mark.parametrize("shape", [(1_000_003, 1), (200_001, 7), (3001, 1001)])
def test_threads_agree_with_a_cumulative_sum(shape):
    rewards = np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)
    torch.set_num_threads(3)
    try:
        found = rra.returns("total()", rewards)
    finally:
        torch.set_num_threads(1)
    assert np.array_equal(found, rewards[::-1].cumsum(axis=0)[::-1])
