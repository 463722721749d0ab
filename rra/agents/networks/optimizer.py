"""Adam on one flat vector of gradients: for small networks, the calls cost more than the sums."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8
_TINY = 1e-30  # a dead unit's averages would sink to subnormal numbers, which are slow


class Diverged(ArithmeticError):
    """A loss or its gradient is not finite."""


Module = TypeVar("Module", bound=nn.Module)


class Optimizer:
    """It never waits for a value, so that a whole update can be captured.

    Its moments are flat vectors. The parameters keep their own memory, so a user may move them.
    """

    def __init__(self, name: str, module: nn.Module, max_grad_norm: float = math.inf) -> None:
        self.name, self._max_grad_norm = name, max_grad_norm
        zeros = next(module.parameters()).new_zeros
        self.state = {"step": zeros(()), "exp_avg": zeros(0), "exp_avg_sq": zeros(0)}
        self.sizes: dict[str, int] = {}
        """Of the parameters that it trains, by their names, in the order of the moments."""
        self._trouble = zeros(2)  # the loss and gradient of a step that was refused
        self.bind(module)

    def bind(self, module: nn.Module) -> None:
        """Takes on the parameters that are now trainable. One of a known name keeps its moments."""
        named = {name: x for name, x in module.named_parameters() if x.requires_grad}
        self.module, self._parameters = module, list(named.values())
        known, self.sizes = self.sizes, {name: x.numel() for name, x in named.items()}
        if list(known.items()) != list(self.sizes.items()):
            self.load(self.state, known)

    def load(self, state: Mapping[str, Tensor], sizes: Mapping[str, int]) -> None:
        """Takes on a `state` whose moments were laid out by these `sizes`."""
        step = self.state["step"].copy_(state["step"])
        for moment in ("exp_avg", "exp_avg_sq"):
            old = dict(zip(sizes, state[moment].split_with_sizes([*sizes.values()]), strict=True))
            new = self.state[moment] = step.new_zeros(sum(self.sizes.values()))
            for name, part in zip(self.sizes, self._parts(new), strict=True):
                if sizes.get(name) == len(part):
                    part.copy_(old[name])

    def _parts(self, flat: Tensor) -> Sequence[Tensor]:
        return flat.split_with_sizes([*self.sizes.values()])

    def descend(self, loss: Tensor, learning_rate: Tensor | float) -> None:
        """A gradient that is not finite moves nothing, and `check` reports it."""
        if not self._parameters or not loss.requires_grad:  # all that it depends on is frozen
            return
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
        moves = rate * mean / (square.sqrt() * unbiasing + _EPSILON)
        for parameter, move in zip(self._parameters, self._parts(moves), strict=True):
            parameter.sub_(move.view(parameter.shape))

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
