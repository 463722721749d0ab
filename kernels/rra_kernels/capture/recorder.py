"""Runs a function on tensors once, and notes what it does to their memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rra_kernels.capture import rules
from rra_kernels.capture.dispatch import Mode, depends_on_data, is_in_place, map_tensors, tensors_in
from rra_kernels.capture.escapes import Escapes
from rra_kernels.capture.loops import Step
from rra_kernels.capture.recording import NotStatic, current
from rra_kernels.capture.sites import Buffers, Site, Unsupported


def _call_torch(operation: Any, args: Any, options: Any, outputs: list[Tensor]) -> None:
    results = operation(*args, **options)
    for output, result in zip(outputs, tensors_in(results), strict=True):
        if output is not result:
            output.copy_(result)


class Recorder(Mode):  # type: ignore[no-untyped-call]
    """While it is entered, tensors that were there before keep their values."""

    def __init__(self) -> None:
        super().__init__()
        self.buffers, self.steps = Buffers(), list[Step]()
        self._paused, self._depth = False, 0  # how many operations it is in the middle of
        self._refusal: NotStatic | None = None

    def record(self, function: Callable[..., Any], arguments: Iterable[Tensor]) -> Any:
        """The function's results. Raises `NotStatic` if its steps would not do what it does."""
        current.recorder = self
        try:
            with torch.random.fork_rng(devices=[]), Escapes(self._escape), self:
                results = function(*arguments)
        finally:
            current.recorder = None
        if self._refusal:  # which the function has caught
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

    def site(self, target: Tensor) -> Site:
        return Site(self.buffers, self.steps, target)

    def temporary(self, like: Tensor) -> Tensor:
        return self.buffers.fresh(like.clone(memory_format=torch.contiguous_format))

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._paused:
            return func(*args, **(kwargs or {}))
        self._depth += 1
        try:
            return self._record(func, args, kwargs or {})
        finally:
            self._depth -= 1

    def _record(self, func: Any, args: Any, options: Any) -> Any:
        name = func.overloadpacket.__name__
        with self:  # as autograd would have, were it not off inside this method
            results = func.decompose(*args, **options)
        if results is not NotImplemented:
            return results
        if name in rules.CONSTANTS:
            return self._constant(func(*args, **options))
        if torch.Tag.inplace_view in func.tags and not self.buffers.is_fresh(args[0]):
            self._refuse(name)
        if func.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in func.tags:
            return func(*args, **options)
        kept = len(self.steps)
        try:
            if "out" in options:
                raise Unsupported
            if name in rules.COMPOSITES:
                with self, torch.no_grad():
                    return rules.COMPOSITES[name](*args, **options)
            if rule := rules.RULES.get(name.removesuffix("_")):
                return self._loops(rule, func, args, options)
        except Unsupported:
            del self.steps[kept:]
        if depends_on_data(func, args):
            self._refuse(name)
        return self._left_to_torch(func, args, options)

    def _constant(self, values: Tensor) -> Tensor:
        """A copy at each call, which the function may then change."""
        if not values.untyped_storage().resizable():  # NumPy's memory, which changes unseen
            self._refuse("from_numpy")
        with self:
            return values.clone()

    def _loops(self, rule: Callable[..., None], func: Any, args: Any, options: Any) -> Any:
        in_place = is_in_place(func)
        result = args[0] if in_place else self.buffers.fresh(func(*args, **options))
        if result.numel():
            rule(self, result, *args, **options)
        if in_place and self.buffers.is_fresh(result):
            func(*args, **options)  # it may become an index, which has to be in range
        return result

    def _left_to_torch(self, func: Any, args: Any, options: Any) -> Any:
        given = tensors_in((args, options))
        # Batch norm changes its running mean, and its schema does not say so.
        before = [(x, x.clone()) for x in given if not self.buffers.is_fresh(x)]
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
