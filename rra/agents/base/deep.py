"""What the learners with networks share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.base.agent import Agent
from rra.agents.base.recompilation import Watch, is_patched, own_methods, values_read
from rra.agents.networks.modules import Body, Network, mlp
from rra.agents.networks.normalizer import Normalizer
from rra.agents.networks.optimizer import Optimizer, frozen_copy
from rra.agents.sampling.collector import LARGEST
from rra.agents.sampling.spaces import Array
from rra.agents.sources.kinds import EnvLike
from rra.agents.sources.source import EnvSource
from rra.algebra import Aggregator
from rra.settings.learners import DeepSettings
from rra.storage.nesting import prefixed, under
from rra.targets.channels import Scaling
from rra_kernels.capture import captured, forget
from rra_kernels.fallback import warn_uncompiled

_LARGEST_BATCH = 1024
_LEADERS = {"target": "critic", "target_actor": "actor"}  # of the target networks
_MODIFY = ": if layers were replaced, do so again in a function, as rra.load(..., modify=...)"
_MOST_RECOMPILATIONS = 8  # for changes to the values that a subclass reads


@contextmanager
def _float32_on_cpu() -> Iterator[None]:
    """Whatever defaults the user has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.device("cpu"):
            yield
    finally:
        torch.set_default_dtype(default)


def _usable(device: str | torch.device) -> torch.device:
    try:
        if torch.device(device).type not in ("cpu", "cuda"):
            raise RuntimeError('rra runs on "cpu" and "cuda", which have float64')
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f'cannot use the device {device!r}, unlike "cpu": {error}') from None


S = TypeVar("S", bound=DeepSettings)
M = TypeVar("M", bound=nn.Module)


class NetworkAttribute(Generic[M]):
    """An agent's attribute for the entry of that name in its `networks`: the two never differ."""

    def __set_name__(self, _: type, name: str) -> None:
        self._key = name.lstrip("_")

    def __get__(self, agent: Any, _: type) -> M:
        return self if agent is None else agent.networks[self._key]  # type: ignore[return-value]

    def __set__(self, agent: Any, network: M) -> None:
        agent.networks[self._key] = network


class DeepAgent(Agent[S]):
    """A learner with networks. Beyond `Agent`'s arguments, it takes:

    Args:
        network: `network(inputs)` makes a torch module from [N, inputs] to [N, any width], to be
            used in place of `net_arch`. It is called for each actor and critic.
        device: Where the networks live.
        compiled: Whether to record acting and updating once, and run them as machine code or as a
            CUDA graph. None does so unless `network` or a subclass runs Python of your own, which a
            recording would skip.
    """

    _activation: ClassVar[type[nn.Module]]
    _acting_network: ClassVar[str] = "actor"
    _watch: Watch | None = None
    _acting_watch: Watch | None = None

    def __init__(
        self,
        env: EnvLike | EnvSource,
        objective: Aggregator | str,
        *,
        network: Body | None = None,
        device: str | torch.device = "cpu",
        compiled: bool | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(env, objective, **arguments)
        if compiled not in (None, True, False):
            raise ValueError(f"compiled must be True, False or None, not {compiled!r}")
        if isinstance(network, nn.Module):
            raise TypeError(
                "network must be a function that makes a module, as in `lambda inputs: ...`"
            )
        if any(LARGEST < abs(each) < math.inf for each in self.objective.init):
            raise ValueError(
                f"{self.objective} ends in a value past {LARGEST:g}, too much for a float32 network"
            )
        self.device, self._own_network = _usable(device), network is not None
        observed = self.env_source.observations.scalings
        if not self.settings.normalize_observations:
            observed = [Scaling.NONE] * len(observed)
        self.normalizer = Normalizer([*observed, *self.method.scalings], self.device)
        self.method.move_to(self.device)
        self.networks = nn.ModuleDict()
        body = network or mlp(self.settings.net_arch, self._activation)
        with torch.random.fork_rng(devices=[]), _float32_on_cpu():
            torch.default_generator.manual_seed(int(self._random.integers(2**63)))
            self._networks(body, len(observed) + len(self.method.scalings))
        self.networks.to(self.device).eval()
        self._layers, self._has_own_layers = list(self.networks.modules()), self._own_network
        self._optimizers = self._prepare()
        keys = {id(network): key for key, network in self.networks.items()}
        self._optimized = [keys.get(id(each.module)) for each in self._optimizers]
        self._asked_to_compile, self._tracker.compiled = compiled, compiled is not False
        self._runs_own_code, self._recompilations = False, 0
        self._own_methods, self._seen = list[Any](), list[Any]()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_watch": None, "_acting_watch": None, "_own_methods": []}

    @abstractmethod
    def _networks(self, body: Body, inputs: int) -> None:
        """Makes the networks, each of which is a `NetworkAttribute` or an entry in `networks`."""

    @abstractmethod
    def _prepare(self) -> list[Optimizer]:
        """Makes the optimizers, once the networks are on their device."""

    @property
    def _annealed(self) -> float:
        """The share of the call that was left as this round began; 1 without annealing."""
        span = max(self._last_step - self._first_step, 1)
        return (
            max((self._last_step - self._round_start) / span, 0.02) if self.settings.anneal else 1.0
        )

    @property
    def _easing(self) -> float:
        """From 1 at the agent's first step, to 0 at the end of the warm-up."""
        warm_up = self.settings.warm_up * self._last_step
        return 1 - (self.steps / warm_up) ** 3 if self.steps < warm_up else 0.0

    @property
    def _learning_rate(self) -> float:
        return self.settings.learning_rate * self._annealed

    @property
    def compiled(self) -> bool:
        """Whether the networks are recorded."""
        if not self._watch:
            self._notice_changes()
        if self._asked_to_compile is None:
            return not self._runs_own_code
        return self._asked_to_compile

    def _look(self) -> list[Any]:
        """What a recording holds of the agent itself."""
        patches = [vars(self)[x] for x in sorted(vars(self).keys() & self._replaceable)]
        read = values_read(self, self._own_methods) if self._reads_own_values else []
        return [self.settings, *patches, *read]

    def _notice_changes(self) -> None:
        if self._watch and not self._watch.sees_a_change():
            if self._look() == self._seen:
                return
            self._recompilations += self._reads_own_values
        if self._recompilations > _MOST_RECOMPILATIONS and self._asked_to_compile:
            self._asked_to_compile = False
            warn_uncompiled(ValueError("the values that your methods read keep changing"))
        self._require_usable_networks()
        self._take_on_new_layers()
        for each, key in zip(self._optimizers, self._optimized, strict=True):
            each.bind(self.networks[key] if key else each.module)
        self._watch_afresh()
        forget(self)

    def _take_on_new_layers(self) -> None:
        """A new layer takes the networks' mode, and a target network its leader's shape."""
        for key, leader in _LEADERS.items():
            if key in self.networks and repr(self.networks[key]) != repr(self.networks[leader]):
                self.networks[key] = frozen_copy(self.networks[leader])
        for layer in set(self.networks.modules()) - set(self._layers):
            layer.training = self.networks.training
            self._has_own_layers |= not isinstance(layer, tuple(map(type, self._layers)))
        self._layers = list(self.networks.modules())

    def _watch_afresh(self) -> None:
        classes = type(self).__mro__[:-1]
        self._own_methods = own_methods(self)
        self._reads_own_values = bool(self._own_methods and self._asked_to_compile)
        methods = (x for each in classes for x, value in vars(each).items() if callable(value))
        self._replaceable = {"normalizer", *methods}
        self._seen = self._look()
        objects = *self.networks.modules(), *self._optimizers, self.normalizer, self.method
        parts = list(dict.fromkeys(map(type, objects)))
        try:
            acting = self.networks[self._acting_network]
            self._watch = Watch(self.networks, map(vars, [*classes, *parts]), updates=True)
            self._acting_watch = Watch(acting, [self.networks._modules])
        except AttributeError as error:  # a private part of torch has changed
            if self._asked_to_compile is not False:
                warn_uncompiled(error)
            self._asked_to_compile = False
            return
        self._runs_own_code = any(
            [self._watch.runs_own_code, self._own_methods, *map(is_patched, parts)]
        )

    def _require_usable_networks(self) -> None:
        for name, each in self.networks.named_parameters():
            if each.dtype != torch.float32 or each.device != self.device:
                raise ValueError(
                    f"networks.{name} is {each.dtype} on {each.device}, but must be float32 on "
                    f"{self.device}. For another device, save the agent and load it with device=..."
                )

    @abstractmethod
    def _decide(self, inputs: Tensor) -> Tensor:
        """The deterministic policy."""

    @captured
    def _decisions(self, states: Tensor) -> Tensor:
        return self._decide(self.normalizer(states))

    def _act(self, states: Array) -> Array:
        count, watch = len(states), self._acting_watch
        if not watch or self._reads_own_values or (watch.sees_a_change() and self.compiled):
            self._notice_changes()
        if count > _LARGEST_BATCH:
            return np.concatenate([self._act(x).copy() for x in np.array_split(states, 2)])
        if spare := (1 << (count - 1).bit_length()) - count:  # few sizes, few compilations
            states = np.concatenate([states, states[:spare]])
        actions: Array = self._decisions(states)
        return actions[:count] if spare else actions

    @captured
    def _note_states(self, states: Tensor, real: Tensor) -> None:
        self.normalizer.update(states.flatten(0, -2), real.flatten())

    def _train(self, updates: Callable[[], None]) -> None:
        """A user's network may have dropout or batch norm. Ours need not pay for the switch."""
        if self._has_own_layers:
            with self._training_mode():
                updates()
        else:
            updates()
        for each in self._optimizers:
            each.check()

    @contextmanager
    def _training_mode(self) -> Iterator[None]:
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            seed = int(self._random.integers(2**63))
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                with torch.cuda.device(self.device):
                    torch.cuda.manual_seed(seed)
            self.networks.train()
            try:
                yield
            finally:
                self.networks.eval()

    def _record(self) -> dict[str, Any]:
        return {
            "own_network": self._own_network,
            "behaviour": self._behaviour(),
            "layers": self._layer_names(),
            "optimized": {each.name: dict(each.sizes) for each in self._optimizers},
        }

    def _layer_names(self) -> dict[str, str]:
        """The class of each of torch's own layers."""
        classes = {name: type(x) for name, x in self.networks.named_modules()}
        return {k: x.__name__ for k, x in classes.items() if x.__module__.startswith("torch.nn.")}

    def _behaviour(self) -> list[float]:
        """Tells a user's network from another that takes the same weights."""
        if not self._own_network:
            return []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return next(x for x in self.networks.modules() if isinstance(x, Network)).probe()

    def resume_from(self, record: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self._notice_changes()
        if (
            not record.get("own_network")
            and record.get("layers", now := self._layer_names()) != now
        ):
            raise ValueError(f"the saved agent has other layers than this one{_MODIFY}")
        super().resume_from(record, tensors)
        for each in self._optimizers:
            sizes = record.get("optimized", {}).get(each.name, each.sizes)
            for name, parameter in each.module.named_parameters():
                parameter.requires_grad_(name in sizes)
            each.bind(each.module)
            if state := under(f"optimizer.{each.name}", tensors):
                each.load(state, sizes)
        forget(self)
        if right := record.get("behaviour"):
            slack = 0.01 * max(map(abs, right))  # for another device's rounding
            if not np.allclose(self._behaviour(), right, rtol=0, atol=slack):
                raise ValueError("this network fits the saved weights, but computes something else")

    def _tensors(self) -> dict[str, Tensor]:
        tensors = prefixed("networks", self.networks.state_dict()) | prefixed(
            "normalizer", self.normalizer.seen
        )
        for each in self._optimizers:
            tensors |= prefixed(f"optimizer.{each.name}", each.state)
        return tensors

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        try:
            self.networks.load_state_dict(under("networks", tensors))
        except RuntimeError as error:
            raise ValueError(
                f"the saved weights do not fit this network{_MODIFY}. {error}"
            ) from None
        for name, held in self.normalizer.seen.items():
            held.copy_(tensors[f"normalizer.{name}"])
        self.normalizer.refresh()
