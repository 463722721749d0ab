"""Decides whether an agent's methods may be compiled, and when they must be compiled again."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from rra.agents.base.module_changes import ModuleChanges
from rra.agents.base.own_methods import OwnMethods, is_patched
from rra_kernels.fallback import warn_uncompiled

_MAX_RECOMPILATIONS = 8  # for changes to the values that a subclass reads


class RecompilationGuard:
    """A recording fixes the layers, settings and Python values of its time. This checks them.

    `asked` is the agent's argument `compiled`.
    """

    def __init__(self, asked: bool | None) -> None:
        self.asked, self.is_watching, self.has_own_methods = asked, False, False
        self._runs_own_code, self._reads_own_values, self._recompilations = False, False, 0
        self._networks: ModuleChanges | None = None
        self._acting_network: ModuleChanges | None = None

    @property
    def allows_compiling(self) -> bool:
        return not self._runs_own_code if self.asked is None else self.asked

    def watch(self, agent: Any, networks: nn.ModuleDict, acting: str, parts: Iterable[Any]) -> None:
        """Notes the agent as it now is. `acting` is a key in `networks`; `parts` are helpers."""
        classes = type(agent).__mro__[:-1]
        self._own_methods, self.is_watching = OwnMethods(agent), True
        self.has_own_methods = self._own_methods.run_in_training
        self._reads_own_values = bool(self._own_methods.recorded and self.asked)
        methods = (x for each in classes for x, value in vars(each).items() if callable(value))
        self._replaceable = {"normalizer", "_settings", *methods}
        self._seen = self._look(agent)
        kinds = list(dict.fromkeys(map(type, (*networks.modules(), *parts))))
        try:
            self._networks = ModuleChanges(networks, map(vars, [*classes, *kinds]), updates=True)
            self._acting_network = ModuleChanges(networks[acting], [networks._modules])
        except AttributeError as error:  # a private part of torch has changed
            self._give_up(error)
            return
        self._runs_own_code = any(
            [self._networks.runs_own_code, self._own_methods.recorded, *map(is_patched, kinds)]
        )

    def _look(self, agent: Any) -> list[Any]:
        attributes = vars(agent)
        replaced = [attributes[x] for x in sorted(attributes.keys() & self._replaceable)]
        return (
            [*replaced, *self._own_methods.values_read(agent)]
            if self._reads_own_values
            else replaced
        )

    def _give_up(self, cause: Exception) -> None:
        if self.asked is not False:
            warn_uncompiled(cause)
        self.asked = self._reads_own_values = False

    def sees_a_change(self, agent: Any) -> bool:
        """Whether anything that a recording holds has changed since `watch`."""
        if not self._networks or self._networks.any():
            return True
        if self._look(agent) == self._seen:
            return False
        self._recompilations += self._reads_own_values
        if self._recompilations > _MAX_RECOMPILATIONS:
            advice = "keep such a value in a tensor, and change that in place"
            self._give_up(ValueError(f"the values that your methods read keep changing: {advice}"))
        return True

    def acting_may_have_changed(self) -> bool:
        """A quicker test than `sees_a_change`, which a policy can afford at every step."""
        if not self._acting_network or self._reads_own_values:
            return True
        return self._acting_network.any() and self.allows_compiling
