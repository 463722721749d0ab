"""The direct launch of a compiled Triton kernel, and what takes its place."""

from types import SimpleNamespace

import pytest
import torch

import rra
from rra.targets import calls

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a card")


def suffix_sums(rewards):
    return rewards.flip(0).cumsum(0).flip(0)


@pytest.fixture
def rewards():
    calls.prepare.cache_clear()
    yield torch.randint(9, (70 * 64 + 1,), device="cuda").float()
    calls.prepare.cache_clear()


def test_later_cuda_calls_skip_the_look_up(rewards, monkeypatch):
    rra.returns("total()", rewards)
    monkeypatch.setattr(triton.runtime.JITFunction, "run", None)
    assert torch.equal(rra.returns("total()", 2 * rewards), 2 * suffix_sums(rewards))


@pytest.mark.parametrize("offsets", [(0, 1, 0, 1), (1, 0, 1, 0)])
def test_cuda_tensors_of_one_form_at_any_alignment(rewards, offsets):
    for offset in offsets:
        view = rewards[offset : offset + 70 * 64].view(70, 64)
        assert torch.equal(rra.returns("total()", view), suffix_sums(view))


def test_a_cuda_call_goes_to_the_current_stream(rewards):
    rra.returns("total()", rewards)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = rra.returns("total()", rewards)
    rewards *= 2
    graph.replay()
    assert torch.equal(found, suffix_sums(rewards))


def test_cuda_calls_survive_a_change_of_convention(rewards, monkeypatch):
    launch = triton.runtime.JITFunction.run

    def changed(*arguments, **options):
        launch(*arguments, **options)
        return SimpleNamespace()

    monkeypatch.setattr(triton.runtime.JITFunction, "run", changed)
    for factor in (1, 2, 3):
        assert torch.equal(rra.returns("total()", factor * rewards), factor * suffix_sums(rewards))
