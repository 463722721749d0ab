"""SAC's policies, and its temperature."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.networks.actors import LOG_ROOT_TWO_PI
from rra.agents.networks.modules import Architecture, Network, root_mean_square
from rra.agents.sampling.masks import ActionMask
from rra.agents.sampling.spaces import Array


class ActionSet(NamedTuple):
    """M actions in each of N states, to average over: all discrete ones, or a continuous draw."""

    actions: Tensor | None
    """[N, size], the draws. None stands for every discrete action."""
    weights: Tensor
    """[N, M], which add up to 1."""
    log_prob: Tensor
    """[N, M]."""

    def expectation(self, values: Tensor) -> Tensor:
        """Returns the estimate [N, ...] of E[value] under the policy, from values [N, M, ...]."""
        return (self.weights.view(*self.weights.shape, *[1] * (values.ndim - 2)) * values).sum(1)

    def entropy(self) -> Tensor:
        """Returns the estimate of the policy's entropy, averaged over the states."""
        return -self.expectation(self.log_prob).mean()

    def values(self, critic: nn.Module, states: Tensor) -> Tensor:
        """Returns the twin critics' values [2, N, M, K] of these actions."""
        twins: Tensor = critic(states, self.actions)
        return twins if self.actions is None else twins[:, :, None]


class SoftActor(Network, ABC):
    """A distribution pi(a | s), through which gradients pass."""

    @abstractmethod
    def noise(self, count: int, random: np.random.Generator) -> Array:
        """Returns the noise [count, ...] that `sample` and `action_set` take."""

    @abstractmethod
    def sample(self, states: Tensor, noise: Tensor) -> Tensor:
        """Returns an action [N, size] drawn from pi in each state."""

    @abstractmethod
    def mode(self, states: Tensor) -> Tensor:
        """Returns the action [N, size] with no noise."""

    @abstractmethod
    def action_set(self, states: Tensor, noise: Tensor) -> ActionSet: ...


class SoftmaxActor(SoftActor):
    """Its outputs are the logits of the discrete actions. A masked one is -1e9."""

    def __init__(
        self, architecture: Architecture, state_size: int, n_actions: int, mask: ActionMask
    ) -> None:
        super().__init__(architecture, state_size, n_actions)
        self._mask = mask

    def forward(self, inputs: Tensor) -> Tensor:
        return self._mask.apply(super().forward(inputs), inputs)

    def noise(self, count: int, random: np.random.Generator) -> Array:
        return random.gumbel(size=(count, self.head.out_features)).astype(np.float32)

    def sample(self, states: Tensor, noise: Tensor) -> Tensor:
        return torch.argmax(self(states) + noise, dim=1, keepdim=True)  # the Gumbel-max trick

    def mode(self, states: Tensor) -> Tensor:
        return torch.argmax(self(states), dim=1, keepdim=True)

    def action_set(self, states: Tensor, noise: Tensor) -> ActionSet:
        log_prob = self(states).log_softmax(dim=1)
        return ActionSet(None, log_prob.exp(), log_prob)


class SquashedGaussianActor(SoftActor):
    """a = tanh(mean + std * noise). Its outputs are the means, and then the log stds."""

    def __init__(self, architecture: Architecture, state_size: int, action_size: int) -> None:
        super().__init__(architecture, state_size, 2 * action_size)

    def noise(self, count: int, random: np.random.Generator) -> Array:
        return random.standard_normal((count, self.head.out_features // 2), np.float32)

    def sample(self, states: Tensor, noise: Tensor) -> Tensor:
        actions = self.action_set(states, noise).actions
        assert actions is not None
        return actions

    def mode(self, states: Tensor) -> Tensor:
        return torch.tanh(self(states).chunk(2, dim=1)[0])

    def action_set(self, states: Tensor, noise: Tensor) -> ActionSet:
        mean, log_std = self(states).chunk(2, dim=1)
        log_std = log_std.clamp(-10, 2)
        drawn = mean + log_std.exp() * noise
        log_density = -0.5 * noise.square() - log_std - LOG_ROOT_TWO_PI
        log_slope = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))  # of tanh
        log_prob = (log_density - log_slope).sum(dim=1, keepdim=True)
        return ActionSet(drawn.tanh(), torch.ones_like(log_prob), log_prob)


class Temperature(nn.Module):
    """SAC's weight of the entropy, alpha = unit * exp(log)."""

    unit: Tensor
    """A size in the objective's units. It is 0 until the first targets that are not."""
    entropy: Tensor
    """The policy's, as the actor's latest loss found it."""

    def __init__(self, unit: float) -> None:
        super().__init__()
        self.register_buffer("unit", torch.tensor(unit))
        self.register_buffer("entropy", torch.zeros(()), persistent=False)
        self.log = nn.Parameter(torch.zeros(()))

    def forward(self) -> Tensor:
        return self.unit * self.log.exp()

    def set_unit(self, scores: Tensor) -> None:
        """Makes the unit a tenth of the size of the targets' scores [N], unless it has been set."""
        size = root_mean_square(scores.nan_to_num(0, 0, 0))
        self.unit.copy_(torch.where(self.unit == 0, 0.1 * size, self.unit))
