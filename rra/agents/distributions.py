"""Stochastic policies. Noise comes from the agent's own generator, so torch's is left alone."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.networks import Body, Network
from rra.agents.spaces import Actions, Array

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Actor(nn.Module, ABC):
    """`forward` gives what `sample`, `mode` and `judge` take."""

    narrowing = 1.0
    """The share of its first spread that a continuous policy may still have."""

    @abstractmethod
    def sample(self, outputs: Tensor, random: np.random.Generator) -> Array: ...

    @abstractmethod
    def mode(self, outputs: Tensor) -> Array: ...

    @abstractmethod
    def judge(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log probabilities, [N], and the mean entropy."""


class Categorical(Actor):
    """Logits [N, choices to make, most options], with those past a choice's options ruled out."""

    absent: Tensor

    def __init__(self, body: Body, inputs: int, counts: Array) -> None:
        super().__init__()
        absent = torch.arange(int(counts.max())) >= torch.as_tensor(counts)[:, None]
        self.network = Network(body, inputs, absent.numel())
        self.register_buffer("absent", absent * -1e9, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs).view(-1, *self.absent.shape) + self.absent  # type: ignore[no-any-return]

    def sample(self, outputs: Tensor, random: np.random.Generator) -> Array:
        return np.argmax(outputs.numpy(force=True) + random.gumbel(size=outputs.shape), axis=-1)  # type: ignore[no-any-return]

    def mode(self, outputs: Tensor) -> Array:
        return outputs.argmax(dim=-1).numpy(force=True)

    def judge(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        logs = outputs.log_softmax(dim=-1)
        return logs.gather(-1, actions[..., None]).sum(dim=(1, 2)), -(
            logs.exp() * logs
        ).sum() / len(logs)


class Gaussian(Actor):
    """Means [N, size], with a spread for each entry that does not depend on the state."""

    def __init__(self, body: Body, inputs: int, size: int, log_std: float) -> None:
        super().__init__()
        self.network = Network(body, inputs, size)
        self.log_std = nn.Parameter(torch.full([size], log_std))
        self._first_log_std = log_std

    def _log_std(self) -> Tensor:
        return self.log_std.clamp(max=self._first_log_std + math.log(self.narrowing))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)  # type: ignore[no-any-return]

    def sample(self, outputs: Tensor, random: np.random.Generator) -> Array:
        noise = random.standard_normal(outputs.shape, np.float32)
        return outputs.numpy(force=True) + np.exp(self._log_std().numpy(force=True)) * noise  # type: ignore[no-any-return]

    def mode(self, outputs: Tensor) -> Array:
        return outputs.numpy(force=True)

    def judge(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_std = self._log_std()
        spread = (log_std + LOG_ROOT_TWO_PI).sum()
        distance = ((actions - outputs) / log_std.exp()).square().sum(dim=-1)
        return -0.5 * distance - spread, spread + 0.5 * len(self.log_std)


def actor_for(actions: Actions, body: Body, inputs: int, log_std: float) -> Actor:
    if actions.discrete:
        return Categorical(body, inputs, actions.part.counts)
    return Gaussian(body, inputs, actions.size, log_std)
