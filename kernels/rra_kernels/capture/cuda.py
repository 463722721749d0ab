"""A captured method on a GPU: its kernels as one CUDA graph, launched at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_WARM_UP_CALLS = 2  # they compile Triton's kernels and set up cuBLAS, which a capture forbids


class Graph:
    def __init__(self, inputs: list[Tensor], device: torch.device) -> None:
        self._inputs, self._device, self._calls = inputs, device, 0
        self._graph: Any = None
        self._outputs: Any = None

    def __call__(self, run: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        for held, given in zip(self._inputs, arguments, strict=True):
            held.copy_(torch.from_numpy(np.array(given)), non_blocking=True)
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= _WARM_UP_CALLS:
                return run(*self._inputs)
            if self._graph is None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):  # which runs nothing
                    self._outputs = run(*self._inputs)
                self._graph = graph
            self._graph.replay()
        return self._outputs
