"""Notices a hook, a new layer or moved weights in a network. It reads private parts of torch."""

import operator
from collections.abc import Iterable
from itertools import chain
from typing import Any

from torch import Tensor, nn

_TRUSTED = "torch.nn.", "rra.agents."  # whose modules do the same operations at every call
# Private to torch. If one is renamed, the networks run uncompiled.
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_TABLES = "__dict__", "_modules", "_parameters", "_buffers", *_HOOKS
_gradients = operator.attrgetter("requires_grad", "_backward_hooks")


def _global_hooks() -> list[Any]:
    return [getattr(nn.modules.module, f"_global{name}") for name in _HOOKS]


def _runs_own_code(module: nn.Module) -> bool:
    return (
        not type(module).__module__.startswith(_TRUSTED)
        or any(getattr(module, name) for name in _HOOKS)
        or any(map(callable, vars(module).values()))
        or any(each._backward_hooks for each in module.parameters(recurse=False))
    )


class ModuleChanges:
    """Compares a network with how it was when this was made.

    A policy asks at every step, so each kind of table is compared in the quickest way for it.
    """

    def __init__(self, network: nn.Module, others: Iterable[Any], updates: bool = False) -> None:
        """`others` are more mappings to watch. `updates` adds what only an update depends on."""
        self._updates = updates
        modules = list(network.modules())
        self.runs_own_code = any(map(_runs_own_code, modules)) or any(_global_hooks())
        tables = [getattr(each, name) for each in modules for name in _TABLES]
        tables += [*_global_hooks(), *others]
        self._empty = [x for x in tables if not x]
        self._of_tensors = [x for x in tables if any(isinstance(y, Tensor) for y in x.values())]
        rest = {id(x): x for x in tables if x}.keys() - set(map(id, self._of_tensors))
        self._plain = [x for x in tables if id(x) in rest]
        self._copies = list(map(dict, self._plain))
        self._views = [x.values() for x in self._of_tensors]
        self._values = list(chain.from_iterable(self._views))
        self._tensors = [x for x in self._values if isinstance(x, Tensor)]
        self._state = self._look()

    def _look(self) -> list[Any]:
        held: Iterable[Any] = map(id, chain.from_iterable(self._views))
        if self._updates:
            held = chain(held, map(Tensor.stride, self._tensors), map(_gradients, self._tensors))
        return [*held, *map(Tensor.data_ptr, self._tensors)]

    def any(self) -> bool:
        try:
            return any(self._empty) or self._plain != self._copies or self._look() != self._state
        except (RuntimeError, ValueError):  # an array has taken a plain value's place
            return True
