"""Decides whether an agent's methods may be compiled, and when they must be compiled again."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from rra.agents.base.generators import GENERATORS, generator_state, set_generator_state
from rra.agents.base.module_changes import ModuleChanges
from rra.agents.base.own_methods import OwnMethods, flattened, is_ours, is_patched
from rra.agents.networks.optimizers import Optimizer
from rra_kernels.capture import forget, give_up_recording, is_dry_run
from rra_kernels.fallback import warn_uncompiled

_MAX_RECOMPILATIONS = 8  # for changes that a user's methods make


class RecompilationGuard:
    """A recording fixes the layers, settings and Python values of its time. This checks them.

    `asked` is the agent's argument `compiled`.
    """

    def __init__(self, asked: bool | None) -> None:
        self.asked, self.is_watching, self.has_own_methods = asked, False, False
        self._runs_own_code, self._recompilations = False, 0
        self._networks: ModuleChanges | None = None
        self._acting_network: ModuleChanges | None = None

    @property
    def allows_compiling(self) -> bool:
        return not self._runs_own_code if self.asked is None else self.asked

    def watch(self, agent: Any, optimizers: Iterable[Optimizer]) -> None:
        """Notes the agent as it now is, and discards its recordings."""
        networks, classes = agent.networks, type(agent).__mro__[:-1]
        self._own_methods, self._optimizers = OwnMethods(agent), list(optimizers)
        self.is_watching, self.has_own_methods = True, self._own_methods.run_in_training
        methods = (x for each in classes for x, value in vars(each).items() if callable(value))
        self._replaceable = {"normalizer", "_settings", *methods}
        parts = *networks.modules(), *self._optimizers, agent.normalizer, agent.method
        kinds = {x for each in parts for x in type(each).__mro__ if x is type(each) or is_ours(x)}
        acting: nn.Module = next(
            (networks[x] for x in ("actor", "critic") if x in networks), networks
        )
        try:
            self._networks = ModuleChanges(networks, map(vars, [*classes, *kinds]), updates=True)
            self._acting_network = ModuleChanges(acting, [networks._modules])
            own = self._networks.runs_own_code, self._own_methods.recorded, *map(is_patched, kinds)
            self._runs_own_code = any(own)
        except AttributeError as error:  # a private part of torch has changed
            self._give_up(error)
        self._seen = self._look(agent)
        self.discard_recordings(agent)

    def discard_recordings(self, agent: Any) -> None:
        forget(agent, _CallGuard(agent, self._own_methods) if self.has_own_methods else None)

    @property
    def _records_own_code(self) -> bool:
        return self.has_own_methods and self.allows_compiling

    def _look(self, agent: Any) -> list[Any]:
        """Returns what a recording holds, apart from the networks."""
        attributes = vars(agent)
        found = [attributes[x] for x in sorted(attributes.keys() & self._replaceable)]
        found += [each.max_grad_norm for each in self._optimizers]
        return found + self._own_methods.values_read(agent) if self._records_own_code else found

    def _give_up(self, cause: Exception) -> None:
        if self.asked is not False:
            warn_uncompiled(cause)
        self.asked = False

    def sees_a_change(self, agent: Any) -> bool:
        """Whether anything that a recording holds has changed since `watch`."""
        if not self._networks:
            return True
        if not self._networks.any() and self._look(agent) == self._seen:
            return False
        self._recompilations += self._records_own_code
        if self._recompilations > _MAX_RECOMPILATIONS:
            advice = "keep such a value in a tensor, and change that in place"
            self._give_up(ValueError(f"the values that your methods read keep changing: {advice}"))
        return True

    def acting_may_have_changed(self) -> bool:
        """A quicker test than `sees_a_change`, which a policy can afford at every step."""
        if not self._acting_network or (self._own_methods.recorded and self.asked):
            return True
        return self._acting_network.any() and self.allows_compiling


class _CallGuard:
    """Checks each captured call of an agent that has methods of a user's."""

    def __init__(self, agent: Any, own_methods: OwnMethods) -> None:
        self._agent, self._own_methods = agent, own_methods

    def before_replay(self, method: Callable[..., Any]) -> None:
        is_internal = method.__name__.startswith("_") and is_ours(method)
        if self._own_methods.run_between_calls and not is_internal:
            self._agent._notice_changes()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Gives up a recording that draws a random number in Python, or sets a Python value."""
        agent, attributes = self._agent, dict(vars(self._agent))
        generators = [
            random,
            np.random,
            *(x for x in attributes.values() if isinstance(x, GENERATORS)),
        ]
        generators = [x for x in generators if not isinstance(x, torch.Generator)]

        def look() -> list[Any]:
            drawn = flattened(map(generator_state, generators))
            return [*drawn, *map(id, vars(agent).values()), *self._own_methods.values_read(agent)]

        states, before = list(map(generator_state, generators)), look()
        yield
        if look() != before:
            if is_dry_run():
                vars(agent).clear()
                vars(agent).update(attributes)
                for generator, state in zip(generators, states, strict=True):
                    set_generator_state(generator, state)
            cause = "your method draws a random number in Python, or changes a Python value"
            warn_uncompiled(ValueError(f"{cause}, which a replay would not"))
            give_up_recording()
