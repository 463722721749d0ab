"""Notices what a recording of some networks would miss."""

import operator
from itertools import chain
from typing import Any

from torch import Tensor, nn

_TRUSTED = "torch.nn.", "rra.agents."  # whose modules do the same operations at every call
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_facts = operator.attrgetter("requires_grad", "_backward_hooks")


def _runs_own_code(module: nn.Module) -> bool:
    return (
        not type(module).__module__.startswith(_TRUSTED)
        or any(getattr(module, name) for name in _HOOKS)
        or any(map(callable, vars(module).values()))
        or any(each._backward_hooks for each in module.parameters(recurse=False))
    )


class Watch:
    """Over networks to which a user may give a hook, another layer or dropout rate, at any time."""

    def __init__(self, networks: nn.Module, settings: object) -> None:
        modules, parts = (
            list(networks.modules()),
            ("__dict__", "_modules", "_parameters", "_buffers"),
        )
        self.runs_own_code = any(map(_runs_own_code, modules))
        self._tables = [getattr(each, name) for each in modules for name in (*parts, *_HOOKS)]
        self._parameters = list(networks.parameters())
        self._objects, self._addresses = self._look(settings)

    def _look(self, settings: object) -> tuple[list[Any], list[int]]:
        values = chain(map(dict.values, self._tables), map(_facts, self._parameters))
        return [settings, *chain.from_iterable(values)], [*map(Tensor.data_ptr, self._parameters)]

    def sees_a_change(self, settings: object) -> bool:
        objects, addresses = self._look(settings)
        alike = len(objects) == len(self._objects) and addresses == self._addresses
        return not (alike and all(map(operator.is_, objects, self._objects)))
