"""What the learners with networks share."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.base.agent import Agent
from rra.agents.base.diagnostics import explained_variance
from rra.agents.base.own_methods import is_ours
from rra.agents.base.recompilation import RecompilationGuard
from rra.agents.base.torch_defaults import float32_on_cpu, seeded, usable_device
from rra.agents.networks.modules import Architecture, Body, Network, frozen_copy, mlp
from rra.agents.networks.normalizer import Normalizer
from rra.agents.networks.optimizers import Adam, Optimizer, TorchOptimizer
from rra.agents.sampling.collector import LARGEST, Collector, Transition
from rra.agents.sampling.spaces import Array
from rra.agents.sources.kinds import EnvLike
from rra.agents.sources.source import EnvSource
from rra.algebra import Aggregator
from rra.settings.learners import DeepSettings
from rra.storage.nesting import Nest
from rra.targets.channels import Scaling
from rra.targets.warm_up import Stage
from rra_kernels.capture import captured

_LARGEST_BATCH = 1024
_WARM_UP_INTERVAL = 512  # steps between its updates
_FADING_RATE = 0.02  # at each of those: a sudden new input would upset a trained network
_LOWEST_ANNEALING = 0.02  # of the learning rate
_NEAR_A_BOUND = 0.01  # of half an action's range
# These draw nothing, and are the same in training and in evaluation.
_PLAIN_LAYERS = {nn.Linear, nn.Tanh, nn.ReLU, nn.Sequential, nn.ModuleList, nn.ModuleDict}
MODIFY_ADVICE = ": if layers were replaced, do so again in a function, as rra.load(..., modify=...)"


class NetworkAttribute[M: nn.Module]:
    """An agent's attribute for the entry of that name in its `networks`: the two never differ.

    A target network names its online network, whose layers it takes on if a user replaces them.
    """

    def __init__(self, target_of: str | None = None) -> None:
        self.target_of = target_of

    def __set_name__(self, _: type, name: str) -> None:
        self._key = name

    def __get__(self, agent: Any, _: type) -> M:
        try:
            return self if agent is None else agent.networks[self._key]  # type: ignore[return-value]
        except KeyError:
            advice = "does your `setup` call super().setup() first?"
            raise AttributeError(f"the agent has no {self._key} yet: {advice}") from None

    def __set__(self, agent: Any, network: M) -> None:
        agent.networks[self._key] = network


class DeepAgent[S: DeepSettings](Agent[S]):
    """A learner with networks. Beyond `Agent`'s arguments, it takes:

    Args:
        network: `network(inputs)` makes a torch module from [N, inputs] to [N, any width], to be
            used in place of `net_arch`. It is called for each actor and critic.
        device: Where the networks live.
        compiled: Whether to record the `@captured` methods once, and replay them as machine code or
            as a CUDA graph. None does so unless they run Python of your own, which a replay would
            skip. A subclass may change that default, with the class attribute `compiled = True`.
    """

    activation: ClassVar[type[nn.Module]]
    """Of the hidden layers in `net_arch`."""
    _compiled_by_default: ClassVar[bool | None] = None
    _warms_up = True

    networks: nn.ModuleDict
    """All that is learned by gradient, and the target networks."""
    architecture: Architecture
    """How to make a network, for `setup`."""
    normalizer: Normalizer
    """Maps raw states to the normalised ones that the networks take."""
    _own_network: Body | bool
    _learning_rate: Tensor
    _action_bounds: Tensor
    _optimizers: dict[Optimizer, str | None]  # each with its module's key in `networks`
    _guard: RecompilationGuard
    _layers: list[nn.Module]
    _has_own_layers: bool

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(compiled := vars(cls).get("compiled"), bool):
            cls._compiled_by_default = compiled
            del cls.compiled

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
        if compiled not in (None, True, False):
            raise ValueError(f"compiled must be True, False or None, not {compiled!r}")
        if isinstance(network, nn.Module):
            raise TypeError(
                "network must be a function that makes a module, as in `lambda inputs: ...`"
            )
        self.device, self._own_network = usable_device(device), network or False
        self._guard = RecompilationGuard(
            self._compiled_by_default if compiled is None else compiled
        )
        super().__init__(env, objective, **arguments)

    def _set_up(self) -> None:
        if any(LARGEST < abs(each) < math.inf for each in self.objective.init):
            raise ValueError(
                f"{self.objective} ends in a value past {LARGEST:g}, too much for a float32 network"
            )
        settings, observed = self.settings, self.env_source.observations.scalings
        if not settings.normalize_observations:
            observed = [Scaling.NONE] * len(observed)
        masked = [Scaling.NONE] * self.action_mask.size
        self.normalizer = Normalizer([*observed, *masked, *self.method.scalings], self.device)
        self.method.to(self.device)
        self.method.tracker.compiled = self._guard.asked is not False
        tensor = partial(torch.tensor, dtype=torch.float32, device=self.device)
        self._learning_rate = tensor(float(settings.learning_rate))
        self._action_bounds = tensor(self.env_source.actions.bounds)
        self.networks, self._optimizers = nn.ModuleDict(), {}
        body = mlp(settings.net_arch, self.activation, settings.ortho_init)
        if callable(self._own_network):
            body, self._own_network = self._own_network, True
        self.architecture = Architecture(body, settings.ortho_init, settings.normalize_targets)
        with seeded(int(self.random.integers(2**63)), self.device), float32_on_cpu():
            super()._set_up()
        self.networks.to(self.device).eval()
        self._layers = list(self.networks.modules())

    @property
    def state_size(self) -> int:
        """The number of a network's inputs: the flat observation, any mask, and any features."""
        return self.normalizer.size

    def make_optimizer(
        self,
        module: nn.Module,
        name: str = "",
        max_grad_norm: float = math.inf,
        learning_rate: float | Tensor | None = None,
    ) -> Optimizer:
        """Returns an optimiser of the kind that the settings ask for. Keep it in an attribute.

        It logs `<name>_loss` and `<name>_grad_norm`. Its rate is the setting `learning_rate`, with
        its annealing, unless you give a number or a scheduled setting of your own.
        """
        rate = self._learning_rate if learning_rate is None else learning_rate
        rate = rate if isinstance(rate, Tensor) else torch.full_like(self._learning_rate, rate)
        arguments = name, module.to(self.device), rate, max_grad_norm, self._diagnostics.log
        kind, keywords = self.settings.optimizer, self.settings.optimizer_kwargs
        optimizer: Optimizer
        if kind is None and not keywords:
            optimizer = Adam(*arguments)
        else:
            make = kind if callable(kind) else getattr(torch.optim, kind or "Adam")
            optimizer = TorchOptimizer(partial(make, **keywords), *arguments)
        self._optimizers[optimizer] = next(
            (k for k, x in self.networks.items() if x is module), None
        )
        return optimizer

    # Acting.

    @abstractmethod
    def act(self, states: Tensor) -> Tensor:
        """Returns the deterministic policy's actions [N, size] in normalised states [N, size]."""

    @captured
    def _act_on_raw(self, raw_states: Tensor) -> Tensor:
        return self.act(self.normalizer(raw_states))

    def deterministic_actions(self, raw_states: Array) -> Array:
        if self._guard.acting_may_have_changed():
            self._notice_changes()
        if (count := len(raw_states)) > _LARGEST_BATCH:
            halves = np.array_split(raw_states, 2)
            return np.concatenate([self.deterministic_actions(x).copy() for x in halves])
        if spare := (1 << (count - 1).bit_length()) - count:  # few sizes, few compilations
            raw_states = np.concatenate([raw_states, raw_states[:spare]])
        actions: Array = self._act_on_raw(raw_states)
        return actions[:count] if spare else actions

    # Training.

    def _run_round(self, collector: Collector, max_steps: int) -> None:
        anneals = self.settings.anneal and "learning_rate" not in self._settings.schedules
        factor = max(self.progress_remaining, _LOWEST_ANNEALING) if anneals else 1.0
        rate = self._settings.value("learning_rate") * factor
        if self._guard.has_own_methods:
            self._notice_changes()
        self._start_round(np.float32(rate))
        self._diagnostics.log("learning_rate", rate)
        if self._guard.has_own_methods or self._has_own_layers:  # which may draw from torch
            with seeded(hash((self.seed, self.steps)), self.device):
                self._round(collector, max_steps)
        else:
            self._round(collector, max_steps)

    @captured
    def _start_round(self, learning_rate: Tensor) -> None:
        """Compiled, since one call into torch would take 4% of a small learner's round."""
        self._learning_rate.copy_(learning_rate)
        self._diagnostics.start_round()

    def _run_updates(self, updates: Callable[..., None], *arguments: Any) -> None:
        """Calls the function in training mode, and raises `Diverged` if a step was not finite."""
        if self._has_own_layers:  # such as dropout or batch norm. Ours need not pay for the switch
            self.networks.train()
        try:
            updates(*arguments)
        finally:
            if self._has_own_layers:
                self.networks.eval()
        for each in self._optimizers:
            each.check()

    def _follow_warm_up(self, collector: Collector, steps: Transition) -> None:
        """Shows the warm-up the latest steps [..., B], and now and then moves it on."""
        if not (warm_up := self.method.warm_up):
            return
        if warm_up.has_terms and self.settings.warm_up != 0:
            warm_up.observe(steps.signals[steps.valid])
        # More often at first: the episodes may turn out far shorter than their limit.
        interval = min(1 << max(self.steps.bit_length() - 1, 0), _WARM_UP_INTERVAL)
        if (self.steps - steps.valid.size) // interval < self.steps // interval:
            lengths = [len(each.rewards) for _, each in collector.finished]
            limit = self.env_source.time_limit
            length = fmean(lengths or [limit or max(collector.tracker.elapsed.max(), 1)])
            stage = Stage(self.steps, self.total_steps, length, continuing=not (lengths or limit))
            share = warm_up.advance(stage, self.settings.warm_up, self.random)
            if warm_up.has_terms:  # to dense signals alone, the running statistic is mere noise
                features = self.normalizer.weights[-len(self.method.scalings) :]
                shown = features[collector.tracker.channels.per_episode_features]
                rate = _FADING_RATE if self.n_updates else 1
                shown += rate * (float(not warm_up.outlasts_training) - shown)
                self._diagnostics.log("warm_up", share)

    def _training_signals(self, stored: Tensor, terminated: Tensor) -> Tensor:
        return self.method.training_signals(stored, terminated, self.settings.warm_up != 0)

    @captured
    def _update_normalizer(self, raw_states: Tensor, valid: Tensor) -> None:
        self.normalizer.update(raw_states.flatten(0, -2), valid.flatten())

    def log_explained_variance(self, values: Tensor, targets: Tensor) -> None:
        """Logs it for each of the K values [N, K], if there are several, and their mean."""
        shares = explained_variance(values, targets)
        known = ~shares.isnan()
        self.log("explained_variance", torch.where(known, shares, 0).sum() / known.sum())
        for name, share in zip(self.method.names, shares, strict=True) if len(shares) > 1 else ():
            self.log(f"explained_variance/{name}", share)

    def log_actions_at_bound(self, actions: Tensor) -> None:
        """Logs the share of continuous actions [N, size] that are at a bound, or past it."""
        low, high = self._action_bounds
        at_bound = (actions <= low + _NEAR_A_BOUND) | (actions >= high - _NEAR_A_BOUND)
        self.log("actions_at_bound", at_bound)

    # Following the changes that a user makes.

    @property
    def compiled(self) -> bool:
        """Whether the `@captured` methods are recorded."""
        if not self._guard.is_watching:
            self._notice_changes()
        return self._guard.allows_compiling

    def _notice_changes(self) -> None:
        if not self._guard.sees_a_change(self):
            return
        for name, each in self.networks.named_parameters():
            if each.dtype != torch.float32 or each.device != self.device:
                raise ValueError(
                    f"networks.{name} is {each.dtype} on {each.device}, but must be float32 on "
                    f"{self.device}. For another device, save the agent and load it with device=..."
                )
        self._adopt_new_layers()
        for optimizer, key in self._optimizers.items():
            optimizer.bind(self.networks[key] if key else optimizer.module)
        self._guard.watch(self, self._optimizers)

    def _adopt_new_layers(self) -> None:
        """Gives a new layer the networks' mode, and a target network its online one's layers."""
        for key, network in list(self.networks.items()):
            online = getattr(getattr(type(self), key, None), "target_of", None)
            if online and repr(network) != repr(self.networks[online]):
                self.networks[key] = frozen_copy(self.networks[online])
        for layer in set(self.networks.modules()) - set(self._layers):
            layer.training = self.networks.training
        self._layers = list(self.networks.modules())
        self._has_own_layers = not all(type(x) in _PLAIN_LAYERS or is_ours(x) for x in self._layers)

    # Saving.

    def state_dict(self) -> Nest:
        state = super().state_dict()
        return state | {
            "networks": self.networks.state_dict(),
            "normalizer": self.normalizer.state_dict(),
        }

    def load_state_dict(self, state: Nest) -> None:
        self._notice_changes()
        try:
            self.networks.load_state_dict(state["networks"])
        except RuntimeError as error:
            raise ValueError(
                f"the saved weights do not fit this network{MODIFY_ADVICE}. {error}"
            ) from None
        self.normalizer.load_state_dict(state["normalizer"])
        super().load_state_dict(state)
        self._guard.discard_recordings(self)

    def description(self) -> dict[str, Any]:
        self._notice_changes()
        classes = {name: type(x) for name, x in self.networks.named_modules()}
        layers = {k: x.__name__ for k, x in classes.items() if x.__module__.startswith("torch.nn.")}
        first = next(x for x in self.networks.modules() if isinstance(x, Network))
        return super().description() | {
            "own_network": self._own_network,
            "behaviour": first.probe() if self._own_network else [],
            "layers": layers,
        }

    def __getstate__(self) -> dict[str, Any]:
        """The function that makes a network may be a lambda, which cannot be pickled."""
        state = super().__getstate__() | {"_guard": RecompilationGuard(self._guard.asked)}
        return {name: x for name, x in state.items() if name != "architecture"}
