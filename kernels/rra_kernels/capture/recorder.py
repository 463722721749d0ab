"""Runs a function on tensors once, and notes what it does to their memory."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rra_kernels.capture import rules
from rra_kernels.capture.loops import Step
from rra_kernels.capture.sites import Buffers, Site, Unsupported

_DEPENDS_ON_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_in_cuda_graphs: set[Any] = set()  # a graph reads its kernels' constants, and does not hold them


class NotStatic(Exception):
    """What the function does depends on its tensors' values."""


class _Current(threading.local):
    recorder: "Recorder | None" = None


_current = _Current()


def _tensors(tree: Any) -> list[Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def _call_torch(operation: Any, args: Any, options: Any, outputs: list[Tensor]) -> None:
    results = operation(*args, **options)
    for output, result in zip(outputs, _tensors(results), strict=True):
        if output is not result:
            output.copy_(result)


def depends_on_data(operation: Any, args: Any) -> bool:
    if operation is torch.ops.aten.index.Tensor:  # which only a mask makes so
        return any(each.dtype in (torch.bool, torch.uint8) for each in _tensors(args[1]))
    return not _DEPENDS_ON_DATA.isdisjoint(operation.tags)


class QuietMode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares its import, of two seconds


class Recorder(QuietMode):  # type: ignore[no-untyped-call]
    """While it is entered, tensors that were there before keep their values."""

    def __init__(self) -> None:
        super().__init__()
        self.buffers, self.steps = Buffers(), list[Step]()

    def record(self, function: Callable[..., Any], arguments: Iterable[Tensor]) -> Any:
        _current.recorder = self
        try:
            with torch.random.fork_rng(devices=[]), self:
                results = function(*arguments)
        finally:
            _current.recorder = None
        self.buffers.pin(_tensors(results))
        return results

    def site(self, target: Tensor) -> Site:
        return Site(self.buffers, self.steps, target)

    def temporary(self, like: Tensor) -> Tensor:
        return self.buffers.fresh(like.clone(memory_format=torch.contiguous_format))

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        options, name = kwargs or {}, func.overloadpacket.__name__
        with self:  # as autograd would have, were it not off inside this method
            results = func.decompose(*args, **options)
        if results is not NotImplemented:
            return results
        if func.is_view or name in rules.FREE or torch.Tag.inplace_view in func.tags:
            return func(*args, **options)
        if name in rules.COMPOSITES:
            with self, torch.no_grad():
                return rules.COMPOSITES[name](*args, **options)
        rule = rules.RULES.get(name.removesuffix("_"))
        if rule and "out" not in options:
            kept = len(self.steps)
            try:
                return self._loops(rule, func, args, options)
            except Unsupported:
                del self.steps[kept:]
        if depends_on_data(func, args):
            raise NotStatic(name)
        return self._left_to_torch(func, args, options)

    def _loops(self, rule: Callable[..., None], func: Any, args: Any, options: Any) -> Any:
        in_place = func._schema.is_mutable
        result = args[0] if in_place else self.buffers.fresh(func(*args, **options))
        if result.numel():
            rule(self, result, *args, **options)
        if in_place and self.buffers.is_fresh(result):
            func(*args, **options)  # it may become an index, which has to be in range
        return result

    def _left_to_torch(self, func: Any, args: Any, options: Any) -> Any:
        given = _tensors((args, options))
        # Batch norm changes its running mean, and its schema does not say so.
        before = [(x, x.clone()) for x in given if not self.buffers.is_fresh(x)]
        results = func(*args, **options)
        for tensor, values in before:
            if not tensor.equal(values):
                tensor.data.copy_(values)
        self.buffers.pin(given + _tensors(results))
        held = tree_map_only(Tensor, Tensor.detach, (args, options, _tensors(results)))
        self.steps.append(partial(_call_torch, func, *held))
        return results


def replayed(kernel: Callable[[Any], None], buffers: Any) -> None:
    """Runs a kernel that torch cannot see on its tensors, so that a recording will run it too."""
    if recorder := _current.recorder:
        buffers = tree_map_only(Tensor, Tensor.detach, buffers)
        recorder.buffers.pin(_tensors(buffers))
        recorder.steps.append(partial(kernel, buffers))
    elif buffers[-1].is_cuda and torch.cuda.is_current_stream_capturing():
        _in_cuda_graphs.add(kernel)
    kernel(buffers)
