"""What code may tell the recorder that is running it. At other times these are plain calls."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

_in_cuda_graphs: set[Any] = set()  # a graph reads its kernels' constants, and does not hold them


class NotStatic(Exception):
    """A recording would not do what the function does: that depends on values, or on NumPy."""


class _Current(threading.local):
    recorder: Any = None
    probe: Any = None
    """What watches a call that is to become a CUDA graph."""
    owner: Any = None
    """The object whose captured method is running."""


current = _Current()


def is_dry_run() -> bool:
    """Whether operations on tensors are being recorded, and have no effect."""
    return current.recorder is not None


def in_captured_method() -> bool:
    return current.owner is not None


def give_up_recording() -> None:
    """Says that the running method must not be replayed. It then runs in torch at every call."""
    if current.recorder:
        raise NotStatic
    current.probe.is_static = False


def tensor_view(array: NDArray[Any]) -> Tensor:
    """`torch.from_numpy`, for an array that outlives the call and is only ever changed in place."""
    if not current.recorder:
        return torch.from_numpy(array)
    with current.recorder.paused():
        current.recorder.buffers.note_immovable([view := torch.from_numpy(array)])
        return view


def replayed(kernel: Callable[[Any], None], buffers: Sequence[Any]) -> None:
    """Runs a kernel that torch cannot see on its tensors, so that a recording will run it too."""
    if current.recorder:
        current.recorder.call_back(kernel, buffers)
        return
    if buffers[-1].is_cuda and torch.cuda.is_current_stream_capturing():
        _in_cuda_graphs.add(kernel)
    kernel(buffers)


def call_eagerly(function: Callable[[], None]) -> None:
    """Calls a function that changes tensors in place, in Python at every replay of a recording.

    It may touch only tensors that outlive the call. While recording, it is not called.
    """
    if current.recorder:
        current.recorder.steps.append(function)
    else:
        function()
