"""Adam on one flat vector of parameters: for small networks, the calls cost more than the sums."""

import copy
import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8
_TINY = 1e-30  # a dead unit's averages would sink to subnormal numbers, which are slow


class Diverged(ArithmeticError):
    """A loss or its gradient is not finite."""


Module = TypeVar("Module", bound=nn.Module)


def _flatten(module: nn.Module) -> Tensor:
    """A vector of all the module's parameters, of which they become views."""
    parameters = list(module.parameters())
    flat = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(flat, parameters)
    return flat


class Optimizer:
    """It never waits for a value, so that a whole update can be captured."""

    def __init__(self, name: str, module: nn.Module, max_grad_norm: float = math.inf) -> None:
        self.name, self._max_grad_norm = name, max_grad_norm
        self._parameters = [each for each in module.parameters() if each.requires_grad]
        self._flat = _flatten(nn.ParameterList(self._parameters))
        self.state = {
            "step": self._flat.new_zeros(()),
            "exp_avg": torch.zeros_like(self._flat),
            "exp_avg_sq": torch.zeros_like(self._flat),
        }
        self._trouble = self._flat.new_zeros(2)  # the loss and gradient of a step that was refused

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copying gives each parameter memory of its own, apart from the flat vector."""
        vars(self).update(state)
        nn.utils.vector_to_parameters(self._flat, self._parameters)

    def descend(self, loss: Tensor, learning_rate: Tensor | float) -> None:
        """A gradient that is not finite moves nothing, and `check` reports it."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradient = torch.cat([each.reshape(-1) for each in gradients])
        norm = gradient.square().sum().sqrt()
        sound = norm.isfinite()
        self._trouble.copy_(torch.where(sound, self._trouble, torch.stack([loss, norm])))
        step, mean, square = self.state.values()
        step += 1
        rate = torch.where(sound, learning_rate / (1 - _DECAY**step), 0)
        unbiasing = (1 - _SQUARE_DECAY**step).rsqrt()
        if self._max_grad_norm < math.inf:
            gradient *= torch.where(norm > self._max_grad_norm, self._max_grad_norm / norm, 1)
        gradient = torch.where(sound, gradient, 0)
        mean.lerp_(gradient + _TINY, 1 - _DECAY)
        square.lerp_(gradient.square() + _TINY, 1 - _SQUARE_DECAY)
        self._flat -= rate * mean / (square.sqrt() * unbiasing + _EPSILON)

    def check(self) -> None:
        loss, norm = self._trouble.tolist()
        if norm:
            self._trouble.zero_()
            raise Diverged(f"the {self.name} loss is {loss:g}, and its gradient's size {norm:g}")


def frozen_copy(module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)


def follow(target: nn.Module, leader: nn.Module, tau: float) -> None:
    """Moves a target network after its leader."""
    for ours, theirs in zip(target.parameters(), leader.parameters(), strict=True):
        ours.copy_(theirs if tau == 1 else ours.lerp(theirs, tau))
    for held, newer in zip(target.buffers(), leader.buffers(), strict=True):
        held.copy_(newer)
