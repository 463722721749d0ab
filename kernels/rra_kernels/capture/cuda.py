"""A captured method on a GPU: its kernels as one CUDA graph, launched at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rra_kernels.capture.recorder import QuietMode, depends_on_data

_WARM_UP_CALLS = 2  # they compile Triton's kernels and set up cuBLAS, which a capture forbids


class _Probe(QuietMode):  # type: ignore[no-untyped-call]
    is_static = True

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.is_static &= not depends_on_data(func, args)
        return func(*args, **(kwargs or {}))


class Graph:
    def __init__(self, inputs: list[Tensor], device: torch.device) -> None:
        self._inputs, self._device, self._calls, self._probe = inputs, device, 0, _Probe()
        self._graph: Any = None
        self._outputs: Any = None

    def __call__(self, run: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        for held, given in zip(self._inputs, arguments, strict=True):
            held.copy_(torch.from_numpy(np.array(given)), non_blocking=True)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            with self._probe:
                return run(*self._inputs)
        if not self._probe.is_static:
            return run(*self._inputs)
        with torch.cuda.device(self._device):
            if self._graph is None:
                # torch's own stream for this belongs to the first card that used it.
                graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    self._outputs = run(*self._inputs)  # which launches nothing yet
                self._graph = graph
            self._graph.replay()
        return self._outputs
