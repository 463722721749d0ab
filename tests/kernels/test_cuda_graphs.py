"""The order of CUDA's calls, against a stand-in that keeps torch's rules for streams and graphs."""

import contextlib
import gc
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rra_kernels.capture import cuda
from rra_kernels.capture.arguments import Input
from rra_kernels.fallback import UncompiledWarning


@pytest.fixture
def card(monkeypatch):
    main, workspaces = SimpleNamespace(wait_stream=lambda _: None), {}
    state = SimpleNamespace(stream=main, main=main, capturing=False, replays=0)

    class Graph:
        def replay(self):
            assert workspaces.get(self.stream) is self.workspace, "its workspace has been freed"
            state.replays += 1

        def __del__(self):
            workspaces.pop(self.stream, None)

    @contextlib.contextmanager
    def on(stream):
        state.stream = stream
        yield
        state.stream = main

    @contextlib.contextmanager
    def capture(graph, stream, **_):
        graph.stream, graph.workspace = id(stream), workspaces.setdefault(id(stream), object())
        state.capturing = True
        try:
            yield
        finally:
            state.capturing = False

    side = SimpleNamespace(wait_stream=lambda _: None)
    for name, value in {
        "Stream": lambda *_, **__: side,  # as when torch's pool has come round
        "CUDAGraph": Graph,
        "graph": capture,
        "stream": on,
        "current_stream": lambda: state.stream,
        "device": lambda _: contextlib.nullcontext(),
        "synchronize": lambda: None,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    yield state
    cuda._side_stream.cache_clear()


def graph():
    return cuda.Graph([Input(np.zeros(1), torch.device("cpu"))], torch.device("cpu"))


def test_warming_up_is_on_a_side_stream_and_no_graph_outlives_its_workspace(card):
    def run(x):
        streams.append(card.stream)
        return x

    kept, dropped, streams = graph(), graph(), []
    for each in [kept] * 3 + [dropped] * 3:
        each(run, [np.ones(1)])
    assert not any(stream is card.main for stream in streams[:2])
    del dropped, each
    gc.collect()
    kept(run, [np.ones(1)])
    assert (card.replays, len(cuda._side_stream(torch.device("cpu"))._graphs)) == (3, 1)


def test_what_reads_values_or_cannot_be_captured_runs_as_it_stands(card):
    def fragile(x):
        if card.capturing:
            raise RuntimeError("not permitted while capturing")
        return 2 * x

    reading, failing = graph(), graph()
    assert [reading(lambda x: x.tolist(), [np.full(1, n)]) for n in range(4)][-1] == [3]
    with pytest.warns(UncompiledWarning, match="not permitted"):
        assert [failing(fragile, [np.full(1, n)]).item() for n in range(5)] == [0, 2, 4, 6, 8]
    assert not card.replays
