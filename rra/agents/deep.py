"""What the learners with networks share."""

import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.agent import Agent
from rra.agents.collector import LARGEST
from rra.agents.networks import Body, Network, mlp
from rra.agents.normalizer import Normalizer
from rra.agents.optimizer import Optimizer
from rra.agents.spaces import Array
from rra.agents.watch import Watch
from rra.agents.world import EnvLike, World
from rra.algebra import Aggregator
from rra.settings.learners import DeepSettings
from rra.storage.nesting import prefixed, under
from rra.targets.channels import Scaling
from rra_kernels.capture import captured, forget

_LARGEST_BATCH = 1024
_acting = threading.Lock()  # the policies of one agent share its buffers


@contextmanager
def _float32() -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f'cannot use the device {device!r}, unlike "cpu": {error}') from None


S = TypeVar("S", bound=DeepSettings)


class DeepAgent(Agent[S]):
    """A learner with networks. Beyond `Agent`'s arguments, it takes:

    Args:
        network: `network(inputs)` makes a torch module from [N, inputs] to [N, any width], to be
            used in place of `net_arch`. It is called for each actor and critic.
        device: Where the networks live.
        compiled: Whether to record acting and updating once, and run them as machine code or as a
            CUDA graph. None does so unless `network` runs Python of your own, which a recording
            would skip.
    """

    _activation: ClassVar[type[nn.Module]]
    _watch: Watch | None = None

    def __init__(
        self,
        env: EnvLike | World,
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
        observed = self.world.observations.scalings
        if not self.settings.normalize_observations:
            observed = [Scaling.NONE] * len(observed)
        self.normalizer = Normalizer([*observed, *self.method.scalings], self.device)
        self.method.move_to(self.device)
        body = network or mlp(self.settings.net_arch, self._activation)
        with torch.random.fork_rng(devices=[]), _float32():
            torch.default_generator.manual_seed(int(self._random.integers(2**63)))
            networks = self._networks(body, len(observed) + len(self.method.scalings))
        self.networks = nn.ModuleDict(networks).to(self.device).eval()
        self._optimizers = self._prepare()
        self._asked_to_compile = compiled

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_watch": None}

    @abstractmethod
    def _networks(self, body: Body, inputs: int) -> dict[str, nn.Module]: ...

    @abstractmethod
    def _prepare(self) -> list[Optimizer]:
        """Makes the optimizers, once the networks are on their device."""

    @property
    def _annealed(self) -> float:
        """From 1 to just short of 0, so that the last round of a call counts too."""
        span = max(self._last_step - self._first_step, 1)
        return max((self._last_step - self.steps) / span, 0.02) if self.settings.anneal else 1.0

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
        if self._asked_to_compile is not None:
            return self._asked_to_compile
        return not (self._watch or Watch(self.networks, self.settings)).runs_own_code

    def _notice_changes(self) -> None:
        if not self._watch or self._watch.sees_a_change(self.settings):
            self._watch = Watch(self.networks, self.settings)
            forget(self)

    @abstractmethod
    def _decide(self, inputs: Tensor) -> Tensor:
        """The deterministic policy."""

    @captured
    def _decisions(self, states: Tensor) -> Tensor:
        return self._decide(self.normalizer(states))

    def _act(self, states: Array) -> Array:
        count = len(states)
        if count > _LARGEST_BATCH:
            return np.concatenate([self._act(x) for x in np.array_split(states, 2)])
        if spare := (1 << (count - 1).bit_length()) - count:  # few sizes, few compilations
            states = np.concatenate([states, states[:spare]])
        with _acting:
            self._notice_changes()
            actions: Array = self._decisions(states)[:count].copy()
        return actions

    @captured
    def _note_states(self, states: Tensor, real: Tensor) -> None:
        self.normalizer.update(states.flatten(0, -2), real.flatten())

    def _train(self, updates: Callable[[], None]) -> None:
        """A user's network may have dropout or batch norm. Ours need not pay for the switch."""
        if self._own_network:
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
        return {"own_network": self._own_network, "behaviour": self._behaviour()}

    def _behaviour(self) -> list[float]:
        """Tells a user's network from another that takes the same weights."""
        if not self._own_network:
            return []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return next(x for x in self.networks.modules() if isinstance(x, Network)).probe()

    def resume_from(self, record: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        super().resume_from(record, tensors)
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
            raise ValueError(f"the saved weights do not fit this network: {error}") from None
        for name, held in self.normalizer.seen.items():
            held.copy_(tensors[f"normalizer.{name}"])
        self.normalizer.refresh()
        for each in self._optimizers:
            for name, saved in under(f"optimizer.{each.name}", tensors).items():
                each.state[name].copy_(saved)
