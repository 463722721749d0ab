"""The `captured` decorator."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rra_kernels.capture.cuda import Graph
from rra_kernels.capture.program import program_of
from rra_kernels.capture.recorder import NotStatic, Recorder

_MOST_RECORDINGS = 32  # for an object
_CPU = torch.device("cpu")

Run = Callable[..., Any]
Runner = Callable[[Run, Sequence[Any]], Any]


class _Program(NamedTuple):
    inputs: Sequence[Any]
    steps: Sequence[Callable[[], Any]]
    outputs: Any


class _Recordings(dict[Hashable, _Program | Runner]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of an object has tensors of its own, and so records again."""
        return _Recordings, ()


def captured(method: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a method on tensors into one on NumPy arrays, which is recorded once and then replayed.

    Arrays and floats reach it as tensors on its object's `device`, if that has one, and gradients
    are off. It is recorded again for other shapes or types. It may return a tensor or a tuple of
    them, which the next call overwrites. Whatever else changes between calls, it must read from
    tensors or arrays that are changed in place. It may not call another captured method. An object
    whose `compiled` is False runs it as it stands.
    """

    @wraps(method)
    def replay(self: Any, *arguments: Any) -> Any:
        key = method, *[type(x) is float or (x.shape, x.dtype) for x in arguments]
        try:
            recording = self._recordings[key]
        except (AttributeError, KeyError):
            recording = None
        recording = recording or _record(method, self, key, arguments)
        if type(recording) is not _Program:
            return _arrays(recording(partial(_run, method, self), arguments))
        inputs, steps, outputs = recording
        for held, given in zip(inputs, arguments):  # noqa: B905, as `strict` takes a tenth of it
            held[...] = given
        for step in steps:
            step()
        return outputs

    return replay


def forget(owner: Any) -> None:
    """Has the object's captured methods recorded afresh."""
    owner._recordings = _Recordings()


def _run(method: Callable[..., Any], owner: Any, *tensors: Tensor) -> Any:
    kind = "cuda" if getattr(owner, "device", _CPU).type == "cuda" else "cpu"
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(kind, enabled=False):
        return method(owner, *tensors)


def _tensors(arguments: Sequence[Any], device: torch.device) -> list[Tensor]:
    with torch.inference_mode(False):
        return [torch.from_numpy(np.array(x, order="C")).to(device) for x in arguments]


def _arrays(results: Any) -> Any:
    if isinstance(results, tuple):
        return tuple(map(_arrays, results))
    return None if results is None else results.numpy(force=True)


def _record(method: Any, owner: Any, key: Hashable, arguments: Sequence[Any]) -> Any:
    device, compiled = getattr(owner, "device", _CPU), getattr(owner, "compiled", True)
    recording: _Program | Runner | None = None
    if compiled and device.type == "cuda":
        recording = Graph(_tensors(arguments, device), device)
    elif compiled and device.type == "cpu":
        recording = _program(partial(_run, method, owner), _tensors(arguments, device))
    recordings = vars(owner).setdefault("_recordings", _Recordings())
    if len(recordings) == _MOST_RECORDINGS:
        del recordings[next(iter(recordings))]
    recordings[key] = recording or (lambda run, given: run(*_tensors(given, device)))
    return recordings[key]


def _program(run: Run, tensors: list[Tensor]) -> _Program | None:
    recorder = Recorder()
    try:
        results = recorder.record(run, tensors)
    except NotStatic:
        return None
    return _Program([x.numpy() for x in tensors], program_of(recorder), _arrays(results))
