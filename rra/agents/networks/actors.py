"""The stochastic policies of PPO and A2C.

They take their noise as an argument: it comes from the agent's own generator, and not torch's.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.networks.modules import Architecture, Network
from rra.agents.sampling.masks import RULED_OUT, ActionMask
from rra.agents.sampling.spaces import Array

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Actor(nn.Module, ABC):
    """A distribution pi(a | s) over actions [N, size], in states [N, state size]."""

    @abstractmethod
    def noise(self, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        """Returns the noise [*shape, ...] with which `sample` draws that many actions."""

    @abstractmethod
    def sample(self, states: Tensor, noise: Tensor) -> Tensor:
        """Returns an action drawn from pi in each state."""

    @abstractmethod
    def mode(self, states: Tensor) -> Tensor:
        """Returns the likeliest action in each state."""

    @abstractmethod
    def evaluate_actions(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Returns log pi(a | s) and the entropy of pi(. | s), [N] each."""


class CategoricalActor(Actor):
    """A softmax for each entry of a discrete action. `counts` has each entry's number of values."""

    padding: Tensor

    def __init__(
        self, architecture: Architecture, state_size: int, counts: Array, mask: ActionMask
    ) -> None:
        super().__init__()
        self._mask = mask
        absent = torch.arange(int(counts.max())) >= torch.as_tensor(counts)[:, None]
        self.network = Network(architecture, state_size, absent.numel())
        self.register_buffer("padding", absent * RULED_OUT, persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        """Returns the logits [N, entries, most values]. A missing or masked one is -1e9."""
        logits = self._mask.apply(self.network(states), states)
        return logits.view(-1, *self.padding.shape) + self.padding

    def noise(self, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return random.gumbel(size=(*shape, *self.padding.shape)).astype(np.float32)

    def sample(self, states: Tensor, noise: Tensor) -> Tensor:
        return torch.argmax(self(states) + noise, dim=-1)  # the Gumbel-max trick

    def mode(self, states: Tensor) -> Tensor:
        return torch.argmax(self(states), dim=-1)

    def evaluate_actions(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self(states).log_softmax(dim=-1)
        taken = actions[..., None] == torch.arange(log_probs.shape[-1], device=states.device)
        entropy = -(log_probs.exp() * log_probs).sum(dim=(1, 2))
        return torch.where(taken, log_probs, 0).sum(dim=(1, 2)), entropy


class GaussianActor(Actor):
    """A diagonal Gaussian, whose standard deviation is learned and does not depend on the state."""

    log_std_cut: Tensor
    """[size]: how far `limit_std` has lowered `log_std`; negative where it has raised it."""

    def __init__(
        self, architecture: Architecture, state_size: int, action_size: int, log_std: float
    ) -> None:
        super().__init__()
        self.network = Network(architecture, state_size, action_size)
        self.log_std = nn.Parameter(torch.full([action_size], log_std))
        self.register_buffer("log_std_cut", torch.zeros(action_size), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        """Returns the means [N, size]."""
        return self.network(states)  # type: ignore[no-any-return]

    @property
    def effective_log_std(self) -> Tensor:
        return self.log_std - self.log_std_cut

    def limit_std(self, log_floor: Tensor, log_ceiling: Tensor, release: Tensor) -> None:
        """Moves the standard deviation within limits. If `release`, earlier moves are undone."""
        # A shift, since a clamp would leave `log_std` with no gradient once it was above it.
        earlier = torch.where(release, 0, self.log_std_cut)
        self.log_std_cut.copy_(earlier.clamp(self.log_std - log_ceiling, self.log_std - log_floor))

    def noise(self, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return random.standard_normal((*shape, len(self.log_std)), np.float32)

    def sample(self, states: Tensor, noise: Tensor) -> Tensor:
        return self.mode(states) + self.effective_log_std.exp() * noise

    def mode(self, states: Tensor) -> Tensor:
        return self(states)  # type: ignore[no-any-return]

    def evaluate_actions(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_std = self.effective_log_std
        log_normalizer = (log_std + LOG_ROOT_TWO_PI).sum()
        distance = ((actions - self(states)) * (-log_std).exp()).square().sum(dim=-1)
        entropy = (log_normalizer + 0.5 * len(log_std)).expand_as(distance)
        return -0.5 * distance - log_normalizer, entropy
