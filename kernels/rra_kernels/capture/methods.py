"""The `captured` decorator."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rra_kernels.capture.arguments import Input, TensorBatch, as_results, as_tensors, signature
from rra_kernels.capture.recording import NotStatic, current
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


class Guard(Protocol):
    """Checks what only its owner knows: whether a recording does what the method would."""

    def before_replay(self, method: Callable[..., Any]) -> None:
        """May call `forget`."""

    def recording(self) -> AbstractContextManager[None]:
        """Surrounds a call that is being recorded, and may call `give_up_recording`."""


class _GuardedRecordings(_Recordings):
    def __init__(self, guard: Guard) -> None:
        self.guard = guard

    def __getitem__(self, key: Any) -> _Program | Runner:
        self.guard.before_replay(key[0])
        return super().__getitem__(key)


def captured(method: Callable[..., Any]) -> Callable[..., Any]:
    """Records a method on tensors once, and then replays it as machine code or a CUDA graph.

    Callers give it NumPy arrays, numbers, tensors or `TensorBatch`es. Arrays and numbers reach it
    as tensors, on its object's `device` if that has one, and gradients are off. It is recorded
    again for other shapes or types. The tensors that it returns reach the caller as arrays, and a
    batch as it is; the next call overwrites them.

    Whatever else changes between calls, it must read from tensors that are changed in place, or
    from arrays by `tensor_view`. It may call captured methods of its own object only. It runs as
    plain torch if its object's `compiled` is False, if it reads a value, or if compiling fails.
    """

    describe: Callable[[Any], Hashable] = attrgetter("shape", "dtype")  # quicker than `signature`

    @wraps(method)
    def replay(self: Any, *arguments: Any) -> Any:
        nonlocal describe
        if current.owner is self:
            return method(self, *arguments)
        try:
            key = method, *map(describe, arguments)
        except AttributeError:  # not all are arrays
            key = method, *map(describe := signature, arguments)
        try:
            recording = self._recordings[key]
        except (AttributeError, KeyError):
            recording = None
        if recording is None:
            recording = _record(method, self, key, arguments)
        if type(recording) is not _Program:
            return as_results(recording(partial(_run, method, self), arguments))
        inputs, steps, outputs = recording
        for held, given in zip(inputs, arguments):  # noqa: B905, as `strict` takes a tenth of it
            held[...] = given
        for step in steps:
            step()
        return outputs

    return replay


def is_captured(function: Any) -> bool:
    return getattr(function, "__code__", None) is captured(is_captured).__code__


def forget(owner: Any, guard: Guard | None = None) -> None:
    """Discards the recordings of an object's captured methods, which then record afresh."""
    if isinstance(old := vars(owner).get("_recordings"), _GuardedRecordings):
        old.clear()  # a guard calls this in the middle of a look-up
    owner._recordings = _GuardedRecordings(guard) if guard else _Recordings()


def _run(method: Callable[..., Any], owner: Any, *tensors: Any) -> Any:
    """Calls the method, whatever modes and default device the caller has set."""
    device, outer, current.owner = getattr(owner, "device", _CPU), current.owner, owner
    guard = getattr(owner._recordings, "guard", None) if current.recorder or current.probe else None
    try:
        with (
            guard.recording() if guard else nullcontext(),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            with current.recorder.paused() if current.recorder else nullcontext():
                default = torch.get_default_device()  # which may make a tensor there
            if default in (_CPU, device):
                return method(owner, *tensors)
            with device:
                return method(owner, *tensors)
    finally:
        current.owner = outer


def _run_eagerly(device: torch.device, run: Run, arguments: Sequence[Any]) -> Any:
    return run(*[as_tensors(x, device) for x in arguments])


def _record(method: Any, owner: Any, key: Hashable, arguments: Sequence[Any]) -> _Program | Runner:
    device, compiled = getattr(owner, "device", _CPU), getattr(owner, "compiled", True)
    recordings = vars(owner).setdefault("_recordings", _Recordings())
    eager = partial(_run_eagerly, device)
    recording: _Program | Runner = eager
    try:
        if compiled:
            recording = _compiled(partial(_run, method, owner), arguments, device)
    except NotStatic:
        pass
    except Exception as error:
        cause = error.with_traceback(None)

        def try_eagerly(run: Run, given: Sequence[Any]) -> Any:
            """If this fails too, the error was the method's own, and not the compiler's."""
            results, recordings[key] = eager(run, given), eager
            warn_uncompiled(cause)
            return results

        return try_eagerly
    if len(recordings) >= _MOST_RECORDINGS:
        del recordings[next(iter(recordings))]
    recordings[key] = recording
    return recording


def _compiled(run: Run, arguments: Sequence[Any], device: torch.device) -> _Program | Runner:
    # Imported here, where a torch whose private parts have changed can do no harm.
    from rra_kernels.capture.cuda import Graph
    from rra_kernels.capture.program import program_of
    from rra_kernels.capture.recorder import Recorder

    inputs = [Input(x, device) for x in arguments]
    if device.type == "cuda":
        return Graph(inputs, device)
    recorder = Recorder()
    results = recorder.record(run, [x.value for x in inputs])
    if isinstance(results, TensorBatch):
        recorder.buffers.pin(results.persistent())
    recorder.buffers.note_immovable(x.value for x in inputs if isinstance(x.value, Tensor))
    quickest = [  # NumPy copies a small array in a fifth of torch's time
        held if isinstance(given, Tensor | TensorBatch) else held.value.numpy()
        for held, given in zip(inputs, arguments, strict=True)
    ]
    # A persistent batch is read where it is, so a replay need not visit the trailing ones.
    while quickest and getattr(arguments[len(quickest) - 1], "is_persistent", False):
        quickest.pop()
    return _Program(quickest, program_of(recorder), as_results(results))
