"""Adam on one flat vector of parameters: for small networks, the calls cost more than the sums."""

import copy
import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn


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
    def __init__(self, name: str, module: nn.Module, max_grad_norm: float = math.inf) -> None:
        self.name, self._max_grad_norm = name, max_grad_norm
        self._parameters = [each for each in module.parameters() if each.requires_grad]
        self._flat = _flatten(nn.ParameterList(self._parameters))
        self._adam = torch.optim.Adam([self._flat], fused=True)
        self.state = self._adam.state[self._flat] = {
            "step": self._flat.new_zeros(()),
            "exp_avg": torch.zeros_like(self._flat),
            "exp_avg_sq": torch.zeros_like(self._flat),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copying gives each parameter memory of its own, apart from the flat vector."""
        vars(self).update(state)
        nn.utils.vector_to_parameters(self._flat, self._parameters)

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradient = torch.cat([each.reshape(-1) for each in gradients])
        norm = float(torch.linalg.vector_norm(gradient))
        if not math.isfinite(norm):
            raise Diverged(
                f"the {self.name} loss is {loss.item():g}, and its gradient's size {norm:g}"
            )
        self._flat.grad = (
            gradient.mul_(self._max_grad_norm / norm) if norm > self._max_grad_norm else gradient
        )
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()


def frozen_copy(module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)


class Follower:
    """Moves a target network after its leader."""

    def __init__(self, target: nn.Module, leader: nn.Module) -> None:
        self._ours = list[Tensor](target.parameters())
        self._theirs = list[Tensor](leader.parameters())
        self._buffers = list(zip(target.buffers(), leader.buffers(), strict=True))

    @torch.no_grad()
    def move(self, tau: float) -> None:
        torch._foreach_lerp_(self._ours, self._theirs, tau)
        for target, leader in self._buffers:
            target.copy_(leader)
