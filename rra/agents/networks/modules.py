"""The networks that the learners share."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

Body = Callable[[int], nn.Module]
"""Makes a module from [N, inputs] to [N, any number of features]. The last layer is added to it."""

_REMEMBERED_TARGETS = 20_000


def mlp(widths: Sequence[int], activation: type[nn.Module]) -> Body:
    def make(inputs: int) -> nn.Module:
        layers = nn.Sequential()
        for size in pairwise([inputs, *widths]):
            layers.extend([nn.Linear(*size), activation()])
            if activation is nn.Tanh:
                nn.init.orthogonal_(layers[-2].weight, math.sqrt(2))  # type: ignore[arg-type]
                nn.init.zeros_(layers[-2].bias)  # type: ignore[arg-type]
        return layers

    return make


def root_mean_square(values: Tensor) -> Tensor:
    """A terminal value may be so large that float32 cannot hold its square."""
    return values.detach().double().square().mean().sqrt().float()


class Network(nn.Module):
    """A body, and a last layer whose outputs start near 0."""

    def __init__(self, body: Body, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body, self._inputs = body(inputs), inputs
        if not isinstance(self.body, nn.Module):
            raise TypeError(f"network(inputs) must return a torch module, not {self.body!r}")
        features = self.body.eval()(torch.zeros(2, inputs))
        if features.ndim != 2:
            raise ValueError(
                f"network must map [N, {inputs}] to [N, features], not to {list(features.shape)}"
            )
        self.head = nn.Linear(features.shape[1], outputs)
        nn.init.orthogonal_(self.head.weight, 0.01)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.body(inputs))  # type: ignore[no-any-return]

    @torch.no_grad()
    def probe(self) -> list[float]:
        """Some of the body's outputs, on set inputs."""
        inputs = torch.arange(4 * self._inputs, device="cpu").mul(1.7).sin().view(4, -1)
        return list(self.body(inputs.to(self.head.weight))[:, :16].flatten().tolist())


class Critic(nn.Module):
    """Predicts [twins, N, choices, statistics], each statistic on the running scale of its targets.

    Rewards are never rescaled, since that would change most objectives. When a scale moves, the
    last layer moves against it, so that the predictions stay (PopArt, arXiv 1602.07714).
    """

    shift: Tensor
    scale: Tensor
    moments: Tensor
    seen: Tensor
    bounds: Tensor

    def __init__(
        self,
        body: Body,
        inputs: int,
        bounds: Sequence[tuple[float, float]],
        choices: int = 1,
        twins: int = 1,
    ) -> None:
        super().__init__()
        width = len(bounds)
        self._shape = choices, width
        self._bounded = any(map(math.isfinite, sum(bounds, ())))
        self.twins = nn.ModuleList(Network(body, inputs, choices * width) for _ in range(twins))
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.zeros(width))  # 0 until a target has shown a size
        self.register_buffer("moments", torch.zeros(2, width, dtype=torch.float64))
        self.register_buffer("seen", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("bounds", torch.tensor(bounds).T.contiguous(), persistent=False)

    def standardised(self, inputs: Tensor, twins: int | None = None) -> Tensor:
        outputs = [twin(inputs) for twin in list(self.twins)[:twins]]
        return torch.unflatten(torch.stack(outputs), -1, self._shape)

    def forward(self, inputs: Tensor, twins: int | None = None) -> Tensor:
        values = torch.addcmul(self.shift, self.scale, self.standardised(inputs, twins))
        return values.clamp(self.bounds[0], self.bounds[1]) if self._bounded else values

    def errors(self, standardised: Tensor, targets: Tensor) -> Tensor:
        """Squared, as only that learns a mean. Infinite targets are left out."""
        wanted = (targets - self.shift) / self.scale.clamp(min=1e-30)
        return torch.where(targets.isinf(), 0, standardised - wanted).square()

    def adapt(self, targets: Tensor, *followers: "Critic") -> None:
        """Follows the scale of `targets` [N, statistics], and takes any target networks along."""
        known = targets.isfinite()
        targets, count = torch.where(known, targets, 0).double(), known.sum(dim=0)
        self.seen.add_(count).clamp_(max=max(_REMEMBERED_TARGETS, len(targets)))
        sums = torch.stack([targets, targets.square()]).sum(dim=1)
        self.moments += (sums - count * self.moments) / self.seen.clamp(min=1)
        mean, square = self.moments
        scale = (square - 0.9 * mean.square()).sqrt().float()  # never far below the mean's size
        drift = (scale - self.scale).abs() + 0.5 * (mean - self.shift).abs()
        moved = (drift > 0.2 * self.scale).any()
        new = torch.where(moved, mean.float(), self.shift), torch.where(moved, scale, self.scale)
        for critic in (*followers, self):
            critic._rescale(*new)

    def _rescale(self, shift: Tensor, scale: Tensor) -> None:
        settled = (self.scale > 0) & (scale > 0)
        factor = torch.where(settled, self.scale / scale, 1)
        offset = torch.where(settled, (self.shift - shift) / scale, 0)
        for twin in self.twins:
            assert isinstance(twin, Network)
            twin.head.weight.view(*self._shape, -1).mul_(factor[:, None])
            twin.head.bias.view(self._shape).mul_(factor).add_(offset)
        self.shift.copy_(shift)
        self.scale.copy_(scale)
