"""Stochastic policies. Noise comes from the agent's own generator, so torch's is left alone."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.networks.modules import Body, Network
from rra.agents.sampling.spaces import ActionSpec, Array

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Actor(nn.Module, ABC):
    """`forward` gives what `sample`, `mode` and `judge` take."""

    narrowing: Tensor
    """How far annealing has lowered each continuous action's log standard deviation."""

    def __init__(self, continuous: int) -> None:
        super().__init__()
        self.register_buffer("narrowing", torch.zeros(continuous), persistent=False)

    def narrow(self, log_share: Tensor, afresh: Tensor) -> None:
        """Lowers a continuous policy's standard deviation to this share of its first, at most."""

    @abstractmethod
    def noise(self, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        """For `sample` to draw so many actions with."""

    @abstractmethod
    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor: ...

    @abstractmethod
    def mode(self, outputs: Tensor) -> Tensor: ...

    @abstractmethod
    def judge(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log probabilities and the entropies, [N] each."""


class Categorical(Actor):
    """Logits [N, choices to make, most options], with those past a choice's options ruled out."""

    absent: Tensor

    def __init__(self, body: Body, inputs: int, counts: Array) -> None:
        super().__init__(0)
        absent = torch.arange(int(counts.max())) >= torch.as_tensor(counts)[:, None]
        self.network = Network(body, inputs, absent.numel())
        self.register_buffer("absent", absent * -1e9, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs).view(-1, *self.absent.shape) + self.absent  # type: ignore[no-any-return]

    def noise(self, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return random.gumbel(size=(*shape, *self.absent.shape)).astype(np.float32)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.mode(outputs + noise)

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=-1)

    def judge(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        logs = outputs.log_softmax(dim=-1)
        taken = actions[..., None] == torch.arange(logs.shape[-1], device=logs.device)
        return torch.where(taken, logs, 0).sum(dim=(1, 2)), -(logs.exp() * logs).sum(dim=(1, 2))


class Gaussian(Actor):
    """Means [N, size], with a spread for each entry that does not depend on the state."""

    def __init__(self, body: Body, inputs: int, size: int, log_std: float) -> None:
        super().__init__(size)
        self.network = Network(body, inputs, size)
        self.log_std = nn.Parameter(torch.full([size], log_std))
        self._first_log_std = log_std

    def narrow(self, log_share: Tensor, afresh: Tensor) -> None:
        # A shift, since a clamp would leave `log_std` with no gradient once it was above it.
        excess = self.log_std - (self._first_log_std + log_share)
        self.narrowing.copy_(excess.maximum(torch.where(afresh, 0, self.narrowing)))

    def _log_std(self) -> Tensor:
        return self.log_std - self.narrowing

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)  # type: ignore[no-any-return]

    def noise(self, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return random.standard_normal((*shape, len(self.log_std)), np.float32)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return outputs + self._log_std().exp() * noise

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs

    def judge(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_std = self._log_std()
        spread = (log_std + LOG_ROOT_TWO_PI).sum()
        distance = ((actions - outputs) * (-log_std).exp()).square().sum(dim=-1)
        return -0.5 * distance - spread, (spread + 0.5 * len(self.log_std)).expand_as(distance)


def actor_for(actions: ActionSpec, body: Body, inputs: int, log_std: float) -> Actor:
    if actions.discrete:
        return Categorical(body, inputs, actions.part.counts)
    return Gaussian(body, inputs, actions.size, log_std)
