"""Two guards for replay learners on long episodes, where no discount fades a target's errors."""

import torch
from torch import Tensor

_SHARE_KEPT = 0.25  # of a replay's samples, which keep their own time
_SHORT_EPISODE, _LEAST_PESSIMISM = 250, 0.25


def pessimism_for_averages(time_limit: int | None) -> float:
    """Returns how far a target goes from the twin critics' mean, at 0, to the lower one, at 1.

    A step of a long episode hardly moves a mean or a variance. The lower twin's bias would outweigh
    that, and add up until ending the episode looked best.
    """
    return min(max(_SHORT_EPISODE / (time_limit or 1), _LEAST_PESSIMISM), 1.0)


def relabel_time(
    states: Tensor, truncated: Tensor, uniform: Tensor, time_limit: int
) -> tuple[Tensor, Tensor]:
    """Returns windows of old steps with a random number of steps left, and where those run out.

    A critic that sees only the true number blames an early end on that, and not on the actions.

    Args:
        states: [n + 1, N, size]. The last feature is the steps left, on which no signal depends.
        truncated: [n, N].
        uniform: [N], a draw from 0 to 1 for each window.
        time_limit: The most steps left.
    """
    true, steps = states[..., -1], torch.arange(len(states), device=states.device)[:, None]
    drawn = ((uniform - _SHARE_KEPT) / (1 - _SHARE_KEPT) * time_limit).floor() + 1
    # Near the true limit, what follows would belong to no episode.
    relabelled = (uniform >= _SHARE_KEPT) & (true[0] >= len(states))
    left = torch.where(relabelled, (drawn - steps).clamp(min=0).float(), true)
    run_out = relabelled & (left[1:] == 0)
    return torch.cat([states[..., :-1], left[..., None]], dim=-1), truncated | run_out
