"""Gradient steps: a compiled Adam, and an adapter for any optimiser of torch's."""

import copy
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rra.storage.nesting import Nest
from rra_kernels.capture import call_eagerly

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_TINY = 1e-30  # a dead unit's moments would sink to subnormal numbers, which are slow

Log = Callable[[str, Tensor], None]


class Diverged(ArithmeticError):
    """A loss or its gradient is not finite."""


class Optimizer(ABC):
    """Trains a module's parameters. It never reads a value, so that a whole update can be compiled.

    Args:
        name: Such as "actor", for the diagnostics `actor_loss` and `actor_grad_norm`. May be empty.
        module: Its parameters that require a gradient are trained.
        base_rate: The learning rate, as a tensor of one number that its owner changes in place.
        max_grad_norm: A longer gradient is scaled down to this.
        log: Takes the diagnostics.
    """

    _torch_class: str | None = None

    def __init__(
        self, name: str, module: nn.Module, base_rate: Tensor, max_grad_norm: float, log: Log
    ) -> None:
        self.name, self.max_grad_norm = name, max_grad_norm
        self._base_rate, self._rate_factor = base_rate, torch.ones_like(base_rate)
        self._log, self._prefix = log, f"{name}_" if name else ""
        self._failure = base_rate.new_zeros(2)  # the loss and norm of a step that was refused
        self.module, self._parameters, self._sizes = module, list[nn.Parameter](), dict[str, int]()

    @property
    def learning_rate(self) -> float:
        """The current rate. Setting it scales the later ones too, under annealing or a schedule."""
        return (self._base_rate * self._rate_factor).item()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if not (base := self._base_rate.item()):
            raise ValueError("a learning rate that the settings have at 0 cannot be scaled")
        self._rate_factor.fill_(rate / base)

    @torch.no_grad()
    def minimize(self, loss: Callable[..., Tensor], *arguments: Any) -> None:
        """Takes a gradient step on `loss(*arguments)`, which is one number.

        A gradient that is not finite moves nothing, and `check` then reports it.
        """
        if (gradient := self._gradient(loss, arguments)) is not None:
            self._step(*gradient)

    def _gradient(
        self, loss: Callable[..., Tensor], arguments: Sequence[Any]
    ) -> tuple[Tensor, Tensor, Tensor] | None:
        """Returns the clipped gradient as one vector, whether it is finite, and the loss."""
        if isinstance(loss, Tensor):
            raise TypeError("minimize takes the function that computes a loss, and its arguments")
        with torch.enable_grad():
            value = loss(*arguments)
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = f"of shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
            raise ValueError(f"a loss must be a tensor of one number, not {found}")
        self._log(f"{self._prefix}loss", value)
        if not self._parameters:  # all are frozen
            return None
        if not value.requires_grad:
            raise ValueError("the loss has no gradient: is it cut off by .item() or .detach()?")
        gradients = torch.autograd.grad(value, self._parameters, materialize_grads=True)
        gradient = torch.cat([each.reshape(-1) for each in gradients])
        norm = gradient.square().sum().sqrt()
        self._log(f"{self._prefix}grad_norm", norm)
        finite, failure = norm.isfinite(), torch.stack([value.view(()), norm])
        self._failure.copy_(torch.where(finite, self._failure, failure))
        if self.max_grad_norm < math.inf:
            gradient *= torch.where(norm > self.max_grad_norm, self.max_grad_norm / norm, 1)
        return torch.where(finite, gradient, 0), finite, value

    @abstractmethod
    def _step(self, gradient: Tensor, finite: Tensor, loss: Tensor) -> None: ...

    def check(self) -> None:
        """Raises `Diverged` if a step has been refused since the last check."""
        loss, norm = self._failure.tolist()
        if norm:
            self._failure.zero_()
            name = f"{self.name} loss".strip()
            raise Diverged(f"the {name} is {loss:g}, and its gradient's norm {norm:g}")

    def _split(self, flat: Tensor) -> list[Tensor]:
        """Returns views of a flat vector, shaped as the parameters."""
        parts = flat.split_with_sizes([*self._sizes.values()])
        return [x.view(like.shape) for x, like in zip(parts, self._parameters, strict=True)]

    def bind(self, module: nn.Module) -> None:
        """Takes on the parameters that are now trainable. One of a known name keeps its state."""
        named = {name: x for name, x in module.named_parameters() if x.requires_grad}
        before = list(zip(self._sizes, map(id, self._parameters), strict=True))
        self.module = module
        if before != [(name, id(x)) for name, x in named.items()]:
            state, self._parameters = self._parameter_states(), list(named.values())
            self._sizes = {name: x.numel() for name, x in named.items()}
            self._start(state)

    @abstractmethod
    def _parameter_states(self) -> Nest:
        """Returns what it keeps for each parameter, by name, and for all of them, under ""."""

    @abstractmethod
    def _start(self, states: Mapping[str, Any]) -> None:
        """Sets up for the bound parameters, with those of the `states` that still fit."""

    def state_dict(self) -> Nest:
        return {
            "class": self._torch_class,
            "trained": list(self._sizes),
            "states": self._parameter_states(),
            "rate_factor": self._rate_factor.item(),
            "max_grad_norm": self.max_grad_norm,
        }

    def load_state_dict(self, state: Nest) -> None:
        self._rate_factor.fill_(state["rate_factor"])
        self.max_grad_norm = state["max_grad_norm"]
        for name, parameter in self.module.named_parameters():
            parameter.requires_grad_(name in state["trained"])
        self.bind(self.module)
        self._start(state["states"] if state["class"] == self._torch_class else {})


class Adam(Optimizer):
    """Adam (arXiv 1412.6980) on one flat vector: for small networks, calls cost more than sums."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._start({})
        self.bind(self.module)

    def _step(self, gradient: Tensor, finite: Tensor, loss: Tensor) -> None:
        self._count += 1
        rate = torch.where(
            finite, self._base_rate * self._rate_factor / (1 - _BETA_1**self._count), 0
        )
        bias_correction = (1 - _BETA_2**self._count).rsqrt()
        self._mean.lerp_(gradient + _TINY, 1 - _BETA_1)
        self._square.lerp_(gradient.square() + _TINY, 1 - _BETA_2)
        steps = rate * self._mean / (self._square.sqrt() * bias_correction + _EPSILON)
        for parameter, step in zip(self._parameters, self._split(steps), strict=True):
            parameter.sub_(step)

    def _parameter_states(self) -> Nest:
        means, squares = (x.split_with_sizes([*self._sizes.values()]) for x in self._moments)
        moments = zip(self._sizes, means, squares, strict=True)
        return {"": self._count} | {x: {"exp_avg": m, "exp_avg_sq": v} for x, m, v in moments}

    def _start(self, states: Mapping[str, Any]) -> None:
        zeros, size = self._base_rate.new_zeros, sum(self._sizes.values())
        self._count: Tensor = zeros(()).copy_(states.get("", zeros(())))
        self._moments = self._mean, self._square = zeros(size), zeros(size)
        for name, new in self._parameter_states().items():
            for key, moment in new.items() if name and name in states else ():
                if states[name][key].shape == moment.shape:
                    moment.copy_(states[name][key])


class TorchOptimizer(Optimizer):
    """Any `torch.optim.Optimizer`, made by `make(parameters, lr=...)`.

    The gradient is still compiled, and only the step runs in torch. One that evaluates the loss
    several times, as L-BFGS does, is not compiled at all.
    """

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._make, self._first_rate = make, self.learning_rate or 1e-3
        self._inner: Any = None
        self.bind(self.module)

    @torch.no_grad()
    def minimize(self, loss: Callable[..., Tensor], *arguments: Any) -> None:
        if not self._parameters or not self._needs_closure:
            return super().minimize(loss, *arguments)

        def closure() -> Tensor:
            with torch.no_grad():
                if (found := self._gradient(loss, arguments)) is None:
                    return torch.zeros(())
                self._flat.copy_(found[0])
            return found[2].detach()

        return self._inner_step(closure)

    def _step(self, gradient: Tensor, finite: Tensor, loss: Tensor) -> None:
        self._flat.copy_(gradient)
        call_eagerly(lambda: None if self._failure[1] else self._inner_step())

    def _inner_step(self, *closure: Callable[[], Tensor]) -> None:
        factor = self.learning_rate / self._first_rate
        for group, rate in zip(self._inner.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor
        for parameter, gradient in zip(self._parameters, self._split(self._flat), strict=True):
            parameter.grad = gradient
        self._inner.step(*closure)

    def _names(self) -> list[str]:
        """Returns the parameters' names, in the order of torch's `state_dict`."""
        names = dict(zip(map(id, self._parameters), self._sizes, strict=True))
        return [names[id(x)] for group in self._inner.param_groups for x in group["params"]]

    def _parameter_states(self) -> Nest:
        if self._inner is None:
            return {}
        names = self._names()
        found = self._inner.state_dict()["state"].items()
        return {names[x]: {"size": self._sizes[names[x]], "state": y} for x, y in found}

    def _start(self, states: Mapping[str, Any]) -> None:
        self._flat, self._inner = self._base_rate.new_zeros(sum(self._sizes.values())), None
        if not self._parameters:
            return
        self._inner = self._make(self._parameters, lr=self._first_rate)
        if not isinstance(self._inner, torch.optim.Optimizer):
            raise TypeError(f"optimizer must make a torch.optim.Optimizer, not {self._inner!r}")
        self._torch_class = type(self._inner).__name__
        self._rates = [group["lr"] for group in self._inner.param_groups]
        closure = inspect.signature(self._inner.step).parameters.get("closure")
        self._needs_closure = bool(closure and closure.default is closure.empty)
        fitting = {
            index: copy.deepcopy(states[name]["state"])
            for index, name in enumerate(self._names())
            if name in states and states[name]["size"] == self._sizes[name]
        }
        whole = self._inner.state_dict()
        self._inner.load_state_dict(whole | {"state": whole["state"] | fitting})
