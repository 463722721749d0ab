"""The `captured` decorator."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rra_kernels.capture.recording import NotStatic
from rra_kernels.fallback import warn_uncompiled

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
    tensors that are changed in place, or from arrays by `tensor_view`. It may not call another
    captured method. It runs as it stands if its object's `compiled` is False, if it looks at a
    value, or if compiling fails.
    """

    @wraps(method)
    def replay(self: Any, *arguments: Any) -> Any:
        key = method, *[type(x) is float or (x.shape, x.dtype) for x in arguments]
        try:
            recording = self._recordings[key]
        except (AttributeError, KeyError):
            recording = None
        if recording is None:
            recording = _record(method, self, key, arguments)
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
    """Calls the method, whatever modes and default device the caller has set."""
    device = getattr(owner, "device", _CPU)
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        if torch.get_default_device() in (_CPU, device):
            return method(owner, *tensors)
        with device:
            return method(owner, *tensors)


def _tensors(arguments: Sequence[Any], device: torch.device) -> list[Tensor]:
    with torch.inference_mode(False):
        return [torch.from_numpy(np.array(x, order="C")).to(device) for x in arguments]


def _arrays(results: Any) -> Any:
    if isinstance(results, tuple):
        return tuple(map(_arrays, results))
    return None if results is None else results.numpy(force=True)


def _as_it_stands(device: torch.device, run: Run, arguments: Sequence[Any]) -> Any:
    return run(*_tensors(arguments, device))


def _record(method: Any, owner: Any, key: Hashable, arguments: Sequence[Any]) -> _Program | Runner:
    device, compiled = getattr(owner, "device", _CPU), getattr(owner, "compiled", True)
    recordings = vars(owner).setdefault("_recordings", _Recordings())
    plain = partial(_as_it_stands, device)
    recording: _Program | Runner = plain
    try:
        if compiled:
            recording = _compiled(partial(_run, method, owner), _tensors(arguments, device), device)
    except NotStatic:
        pass
    except Exception as error:
        cause = error.with_traceback(None)

        def try_plainly(run: Run, given: Sequence[Any]) -> Any:
            """If this fails too, the error was the method's own, and not the compiler's."""
            results, recordings[key] = plain(run, given), plain
            warn_uncompiled(cause)
            return results

        return try_plainly
    if len(recordings) >= _MOST_RECORDINGS:
        del recordings[next(iter(recordings))]
    recordings[key] = recording
    return recording


def _compiled(run: Run, tensors: list[Tensor], device: torch.device) -> _Program | Runner:
    # Imported here, where a torch whose private parts have changed can do no harm.
    from rra_kernels.capture.cuda import Graph
    from rra_kernels.capture.program import program_of
    from rra_kernels.capture.recorder import Recorder

    if device.type == "cuda":
        return Graph(tensors, device)
    recorder = Recorder()
    results = recorder.record(run, tensors)
    return _Program([x.numpy() for x in tensors], program_of(recorder), _arrays(results))
