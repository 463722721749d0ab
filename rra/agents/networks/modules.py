"""The multilayer network from which actors and critics are made, and target networks."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

Body = Callable[[int], nn.Module]
"""Makes a module from [N, inputs] to [N, any number of features]. The last layer is added to it."""


class Architecture(NamedTuple):
    """How an agent's networks are to be made. The switches are the settings of those names."""

    body: Body
    ortho_init: bool
    normalize_targets: bool


def mlp(widths: Sequence[int], activation: type[nn.Module], ortho_init: bool) -> Body:
    """Returns a maker of fully connected hidden layers of these widths."""

    def make(inputs: int) -> nn.Module:
        layers = nn.Sequential()
        for size in pairwise([inputs, *widths]):
            layers.extend([linear := nn.Linear(*size), activation()])
            if ortho_init and activation is nn.Tanh:
                _initialise(linear, math.sqrt(2))
        return layers

    return make


def _initialise(layer: nn.Linear, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)


class Network(nn.Module):
    """Maps [N, inputs] to [N, outputs], by a `body` and a linear `head`."""

    def __init__(self, architecture: Architecture, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body, self._inputs = architecture.body(inputs), inputs
        if not isinstance(self.body, nn.Module):
            raise TypeError(f"network(inputs) must return a torch module, not {self.body!r}")
        features = self.body.eval()(torch.zeros(2, inputs))
        if features.ndim != 2:
            raise ValueError(
                f"network must map [N, {inputs}] to [N, features], not to {list(features.shape)}"
            )
        self.head = nn.Linear(features.shape[1], outputs)
        if architecture.ortho_init:
            _initialise(self.head, 0.01)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.body(inputs))  # type: ignore[no-any-return]

    @torch.no_grad()
    def probe(self) -> list[float]:
        """Returns some of the body's outputs on fixed inputs, which tell it from another body."""
        inputs = torch.arange(4 * self._inputs, device="cpu").mul(1.7).sin().view(4, -1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return list(self.body(inputs.to(self.head.weight))[:, :16].flatten().tolist())


def frozen_copy[Module: nn.Module](module: Module) -> Module:
    """Returns a copy that takes no gradients, as a target network."""
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, tau: float | Tensor) -> None:
    """Sets the target's parameters to (1 - tau) * target + tau * online, and copies the buffers."""
    is_copy = not isinstance(tau, Tensor) and tau == 1
    for old, new in zip(target.parameters(), online.parameters(), strict=True):
        old.copy_(new if is_copy else old.lerp(new, tau))
    for held, newer in zip(target.buffers(), online.buffers(), strict=True):
        held.copy_(newer)


def root_mean_square(values: Tensor) -> Tensor:
    """Returns it without a gradient, by way of float64: a terminal value's square may overflow."""
    return values.detach().double().square().mean().sqrt().float()
