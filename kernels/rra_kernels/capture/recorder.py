"""Traces a function on tensors: runs it once, and records each operation as a step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rra_kernels.capture import dispatch, rules
from rra_kernels.capture.builder import Buffers, LoopBuilder, Unsupported
from rra_kernels.capture.decompositions import DECOMPOSITIONS
from rra_kernels.capture.dispatch import Mode, map_tensors, tensors_in
from rra_kernels.capture.escapes import Escapes
from rra_kernels.capture.loops import Step
from rra_kernels.capture.recording import NotStatic, current


def _call_torch(operation: Any, args: Any, options: Any, outputs: list[Tensor]) -> None:
    """Replays an operation in torch, into the tensors that later steps read."""
    results = operation(*args, **options)
    for output, result in zip(outputs, tensors_in(results), strict=True):
        if output is not result:
            output.copy_(result)


class Recorder(Mode):  # type: ignore[no-untyped-call]
    """Records a function as `steps`. Recording changes no tensor that existed before it."""

    def __init__(self) -> None:
        super().__init__()
        self.buffers, self.steps = Buffers(), list[Step]()
        self._paused, self._depth = False, 0  # how many operations it is in the middle of
        self._refusal: NotStatic | None = None

    def record(self, function: Callable[..., Any], arguments: Iterable[Tensor]) -> Any:
        """Returns the function's results. Raises `NotStatic` if a replay could differ from it."""
        current.recorder = self
        try:
            with torch.random.fork_rng(devices=[]), Escapes(self._escape), self:
                results = function(*arguments)
        finally:
            current.recorder = None
        if self._refusal:  # the function has caught the exception
            raise self._refusal
        self.buffers.pin(tensors_in(results))
        return results

    def _refuse(self, name: str) -> None:
        self._refusal = NotStatic(name)
        raise self._refusal

    def _escape(self, name: str) -> None:
        if not self._paused and not self._depth:
            self._refuse(name)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Lets torch's operations run unrecorded."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def call_back(self, kernel: Callable[[Any], None], buffers: Sequence[Any]) -> None:
        """Runs `kernel(buffers)`, and makes that a step."""
        with self.paused():
            buffers = map_tensors(Tensor.detach, buffers)
            self.buffers.pin(tensors_in(buffers))
            self.steps.append(partial(kernel, buffers))
            kernel(buffers)

    def loop_over(self, target: Tensor) -> LoopBuilder:
        """Begins the next step, a loop over the elements of `target`."""
        return LoopBuilder(self.buffers, self.steps, target)

    def temporary(self, like: Tensor) -> Tensor:
        """Returns a contiguous copy of `like`, for a rule to fill."""
        return self.buffers.add_intermediate(like.clone(memory_format=torch.contiguous_format))

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._paused:
            return func(*args, **(kwargs or {}))
        self._depth += 1
        try:
            return self._record(func, args, kwargs or {})
        finally:
            self._depth -= 1

    def _record(self, func: Any, args: Any, options: Any) -> Any:
        name = dispatch.name_of(func)
        with self:  # as autograd would have, were it not off inside this method
            results = dispatch.decompose(func, args, options)
        if results is not NotImplemented:
            return results
        if name in rules.CONSTANTS:
            return self._constant(func(*args, **options))
        if dispatch.is_view_in_place(func) and not self.buffers.is_intermediate(args[0]):
            self._refuse(name)
        if dispatch.is_view(func):
            return func(*args, **options)
        kept = len(self.steps)
        try:
            if dispatch.is_in_place(func) and not name.endswith("_"):  # it has `out` arguments
                raise Unsupported
            if name in DECOMPOSITIONS:
                with self, torch.no_grad():
                    return DECOMPOSITIONS[name](*args, **options)
            if rule := rules.RULES.get(name.removesuffix("_")):
                return self._apply_rule(rule, func, args, options)
        except Unsupported:
            del self.steps[kept:]
        if dispatch.depends_on_data(func, args):
            self._refuse(name)
        return self._left_to_torch(func, args, options)

    def _constant(self, values: Tensor) -> Tensor:
        """Records a copy of the constant, since the function may go on to change it."""
        if not values.untyped_storage().resizable():  # NumPy's memory, which changes unseen
            self._refuse("from_numpy")
        with self:
            return values.clone()

    def _apply_rule(self, rule: Callable[..., None], func: Any, args: Any, options: Any) -> Any:
        in_place = dispatch.is_in_place(func)
        result = args[0] if in_place else self.buffers.add_intermediate(func(*args, **options))
        if result.numel():
            rule(self, result, *args, **options)
        if in_place and self.buffers.is_intermediate(result):
            func(*args, **options)  # it may become an index, which has to be in range
        return result

    def _left_to_torch(self, func: Any, args: Any, options: Any) -> Any:
        """Records a call to torch itself, and undoes its writes to tensors that existed before."""
        given = tensors_in((args, options))
        # Batch norm changes its running mean, and its schema does not say so.
        before = [(x, x.clone()) for x in given if not self.buffers.is_intermediate(x)]
        if any(isinstance(x, torch.Generator) for x in (*args, *options.values())):
            self._refuse("a generator, which may be made anew at each call")
        results = func(*args, **options)
        for tensor, values in before:
            if not tensor.equal(values):
                tensor.data.copy_(values)
        self.buffers.pin(given + tensors_in(results))
        held = map_tensors(Tensor.detach, (args, options, tensors_in(results)))
        self.steps.append(partial(_call_torch, func, *held))
        return results
