import multiprocessing
import os

import numpy as np
import pytest
import torch

from rra.targets import calls
from rra_kernels.gpu.backend import Gpu

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
torch.set_num_threads(1)  # the test processes share the cores
multiprocessing.set_forkserver_preload(["rra.agents"])  # or each process would import torch


class Backend:
    """Calls a batched function on NumPy arrays, by way of one back end."""

    def __init__(self, device):
        self.device = device

    def __call__(self, function, objective, rewards, **options):
        def move(x):
            is_array = isinstance(x, np.ndarray)
            return torch.from_numpy(x) if is_array and self.device else x

        def place(x):
            x = move(x)
            return x.to(self.device) if isinstance(x, torch.Tensor) and self.device else x

        result = function(objective, place(rewards), **{k: place(x) for k, x in options.items()})
        back = [x.cpu().numpy() if isinstance(x, torch.Tensor) else x for x in _listed(result)]
        return back if isinstance(result, tuple) else back[0]


def _listed(result):
    return result if isinstance(result, tuple) else [result]


@pytest.fixture(params=["numba", "triton"])
def run(request, monkeypatch):
    """Triton runs on the GPU where there is one, and else in its interpreter."""
    if request.param == "numba":
        yield Backend(None)
        return
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield Backend("cuda")
        return
    monkeypatch.setattr(calls, "backend_for", lambda device, _: Gpu(device, processors=4))
    calls.prepare.cache_clear()
    with np.errstate(all="ignore"):
        yield Backend("cpu")
    calls.prepare.cache_clear()
