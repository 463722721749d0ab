"""Value functions. Each predicts the K values that the agent's `Method` asks for."""

import torch
from torch import Tensor, nn

from rra.agents.networks.modules import Architecture, Network
from rra_kernels.capture import in_captured_method

_REMEMBERED_TARGETS = 20_000
_SMALLEST_SCALE = 1e-30


class Critic(nn.Module):
    """One network, or twins. With twins, every result has a first axis of 2.

    Rewards are never rescaled, since that would change most objectives. Instead, a value is
    `shift + scale * output`, where those two follow the targets. When they move, the last layer
    moves against them, so that the predictions stay the same (PopArt, arXiv 1602.07714).
    """

    shift: Tensor
    scale: Tensor
    moments: Tensor
    """[2, K]: the targets' running mean and mean square."""
    seen: Tensor
    """[K]: how many targets those stand for."""

    def __init__(
        self, architecture: Architecture, inputs: int, shape: tuple[int, ...], twins: bool
    ) -> None:
        """`shape` is that of one state's values, and ends in K."""
        super().__init__()
        self._shape, self._adapts, n_values = shape, architecture.normalize_targets, shape[-1]
        # Until then its values are 0, with no gradient. A new attribute value would recompile.
        self._scale_is_set = [not self._adapts]
        outputs = torch.Size(shape).numel()
        self.twins = nn.ModuleList(Network(architecture, inputs, outputs) for _ in range(1 + twins))
        self.register_buffer("shift", torch.zeros(n_values))
        # 0 until a target has shown a size
        self.register_buffer("scale", torch.full([n_values], 0.0 if self._adapts else 1.0))
        self.register_buffer("moments", torch.zeros(2, n_values, dtype=torch.float64))
        self.register_buffer("seen", torch.zeros(n_values, dtype=torch.float64))

    def _values(self, inputs: Tensor, first_only: bool = False) -> Tensor:
        if not self._scale_is_set[0] and torch.is_grad_enabled() and in_captured_method():
            raise ValueError("call the critic's update_scale(targets) before a loss on its values")
        if first_only or len(self.twins) == 1:
            outputs = self.twins[0](inputs)
        else:
            outputs = torch.stack([twin(inputs) for twin in self.twins])
        return torch.addcmul(self.shift, self.scale, torch.unflatten(outputs, -1, self._shape))

    def normalized_errors(self, values: Tensor, targets: Tensor) -> Tensor:
        """Returns (values - targets) / scale, [..., K]. It is 0 where a target is infinite."""
        errors = (values - targets) / self.scale.clamp(min=_SMALLEST_SCALE)
        return torch.where(targets.isinf(), 0, errors)

    @torch.no_grad()
    def update_scale(self, targets: Tensor, *target_networks: "Critic") -> None:
        """Follows the scale of `targets` [N, K], in this critic and its target networks alike."""
        if not self._adapts:
            return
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
        for critic in (*target_networks, self):
            critic._rescale(*new)
            critic._scale_is_set[0] = True

    def _rescale(self, shift: Tensor, scale: Tensor) -> None:
        both_known = (self.scale > 0) & (scale > 0)
        factor = torch.where(both_known, self.scale / scale, 1)
        offset = torch.where(both_known, (self.shift - shift) / scale, 0)
        for twin in self.twins:
            assert isinstance(twin, Network)
            twin.head.weight.view(*self._shape, -1).mul_(factor[:, None])
            twin.head.bias.view(self._shape).mul_(factor).add_(offset)
        self.shift.copy_(shift)
        self.scale.copy_(scale)


class ValueCritic(Critic):
    """V(s)."""

    def __init__(self, architecture: Architecture, state_size: int, n_values: int) -> None:
        super().__init__(architecture, state_size, (n_values,), twins=False)

    def forward(self, states: Tensor) -> Tensor:
        """Returns the values [..., K] of states [..., size]."""
        return self._values(states.flatten(0, -2)).view(*states.shape[:-1], -1)


class DiscreteQCritic(Critic):
    """Q(s, a), with an output for each of A actions."""

    def __init__(
        self,
        architecture: Architecture,
        state_size: int,
        n_actions: int,
        n_values: int,
        twins: bool = False,
    ) -> None:
        super().__init__(architecture, state_size, (n_actions, n_values), twins)

    def forward(self, states: Tensor, actions: Tensor | None = None) -> Tensor:
        """Returns the values [N, K] of the `actions` [N, 1], or else those of all, [N, A, K]."""
        values = self._values(states)
        if actions is None:
            return values
        taken = actions == torch.arange(values.shape[-2], device=values.device)
        return torch.where(taken[..., None], values, 0).sum(dim=-2)


class ContinuousQCritic(Critic):
    """Twins of Q(s, a), which take the action as an input."""

    def __init__(
        self, architecture: Architecture, state_size: int, action_size: int, n_values: int
    ) -> None:
        super().__init__(architecture, state_size + action_size, (n_values,), twins=True)

    def forward(self, states: Tensor, actions: Tensor, first_only: bool = False) -> Tensor:
        """Returns both twins' values [2, N, K] of the actions [N, size], or the first's [N, K]."""
        return self._values(torch.cat([states, actions], dim=1), first_only)
