"""A captured method on a GPU: its kernels as one CUDA graph, launched at once."""

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from rra_kernels.capture.arguments import Input
from rra_kernels.capture.dispatch import Mode, depends_on_data
from rra_kernels.capture.escapes import Escapes
from rra_kernels.capture.recording import current
from rra_kernels.fallback import warn_uncompiled

_WARM_UP_CALLS = 2  # they compile Triton's kernels and set up cuBLAS, which a capture forbids
_LAUNCHES = {"data_ptr"}  # Triton's, which a graph does capture


class _Probe(Mode):  # type: ignore[no-untyped-call]
    """Finds out whether a graph would do what the code that runs under it does."""

    is_static = True

    def escape(self, name: str) -> None:
        self.is_static &= name in _LAUNCHES

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.is_static &= not depends_on_data(func, args)
        return func(*args, **(kwargs or {}))


class _SideStream:
    """The one stream of a card on which graphs warm up and are captured. It owns those graphs.

    Graphs of one stream share a cuBLAS workspace, which torch frees when any of them is destroyed
    (pytorch#193402). So they are only ever destroyed together, and the living captured again.
    """

    def __init__(self, device: torch.device) -> None:
        # torch lends out a few streams in turn. Those of high priority are seldom anyone else's.
        self.stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
        self.lock = threading.Lock()
        self._graphs: dict[weakref.ref[Graph], tuple[Any, Any]] = {}
        self._has_dead = False

    def _note_death(self, _: Any) -> None:
        self._has_dead = True  # this may run in the middle of a capture, so it frees nothing

    def graph_of(self, owner: "Graph", run: Callable[[], Any]) -> tuple[Any, Any]:
        """The owner's graph and its outputs, captured from `run` if need be."""
        if self._has_dead:
            self._has_dead = False
            torch.cuda.synchronize()
            self._graphs.clear()
        key = weakref.ref(owner, self._note_death)
        if key not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            self._graphs[key] = graph, None  # held even if the capture fails
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self._graphs[key] = graph, run()  # which launches nothing yet
        return self._graphs[key]


_side_stream = cache(_SideStream)


class Graph:
    def __init__(self, inputs: list[Input], device: torch.device) -> None:
        self._inputs, self._device, self._calls, self._probe = inputs, device, 0, _Probe()
        self._values = [each.value for each in inputs]

    def __call__(self, run: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        for held, given in zip(self._inputs, arguments, strict=True):
            held[...] = given
        self._calls += 1
        if not self._probe.is_static:
            return run(*self._values)
        side = _side_stream(self._device)
        with side.lock, torch.cuda.device(self._device):
            if self._calls <= _WARM_UP_CALLS:
                return self._warm_up(run, side.stream)
            try:
                graph, outputs = side.graph_of(self, lambda: run(*self._values))
            except RuntimeError as error:  # as for a copy from the host, in a user's network
                self._probe.is_static = False
                warn_uncompiled(error)
                return run(*self._values)
            graph.replay()
        return outputs

    def _warm_up(self, run: Callable[..., Any], stream: Any) -> Any:
        stream.wait_stream(torch.cuda.current_stream())
        current.probe = self._probe
        try:
            with torch.cuda.stream(stream), Escapes(self._probe.escape), self._probe:
                return run(*self._values)
        finally:
            current.probe = None
            torch.cuda.current_stream().wait_stream(stream)
