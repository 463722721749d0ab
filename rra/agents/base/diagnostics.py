"""Named numbers that tell how training goes, such as losses. Logging one never waits for a GPU."""

from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

MAX_DIAGNOSTICS = 256


class Diagnostics:
    """Holds a tensor's mean over the latest round that logged it, and a number's last value."""

    def __init__(self, device: torch.device) -> None:
        self._columns: dict[str, int] = {}
        self._table = torch.zeros(3, MAX_DIAGNOSTICS, dtype=torch.float32, device=device)
        """The sums and counts of this round, and the means of earlier ones."""
        self._on_host: dict[str, ArrayLike] = {}

    def log(self, name: str, value: Tensor | ArrayLike) -> None:
        if type(value) is float or type(value) is int:  # a test for a tensor takes longer
            self._on_host[name] = value
            return
        if not isinstance(value, Tensor):
            self._on_host[name] = value.copy() if isinstance(value, np.ndarray) else float(value)  # type: ignore[arg-type]
            return
        if name not in self._columns and len(self._columns) == MAX_DIAGNOSTICS:
            raise ValueError(
                f"an agent can log up to {MAX_DIAGNOSTICS} names, and {name!r} is more"
            )
        self._on_host.pop(name, None)
        total, count, _ = self._table[:, self._columns.setdefault(name, len(self._columns))]
        value = value.detach().to(total)
        total += value.mean() if value.ndim else value
        count += 1

    def _means(self) -> Tensor:
        totals, counts, earlier = self._table
        return torch.where(counts > 0, totals / counts, earlier)

    @property
    def has_tensors(self) -> bool:
        return bool(self._columns)

    def start_round(self) -> None:
        self._table[2] = self._means()
        self._table[:2].zero_()

    def frozen(self) -> Self:
        """Returns a copy that can only be read. Making it does not wait for the device."""
        twin = object.__new__(type(self))
        twin._columns, twin._on_host = self._columns.copy(), self._on_host.copy()
        twin._table = self._table.clone() if self._columns else self._table
        return twin

    def state_dict(self) -> dict[str, float]:
        """Returns the diagnostics by name. This is the one call that waits for the device."""
        on_device = dict(zip(self._columns, self._means().tolist(), strict=False))
        with np.errstate(invalid="ignore"):
            on_host = {name: float(np.mean(np.asarray(x))) for name, x in self._on_host.items()}
        return dict(sorted((on_device | on_host).items()))

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._columns, self._on_host = {}, dict(state)
        self._table.zero_()


def explained_variance(values: Tensor, targets: Tensor) -> Tensor:
    """Returns 1 - Var[targets - values] / Var[targets], [K], over the finite targets [N, K].

    It is 1 for a perfect critic, 0 for a constant one, and NaN where the targets do not vary.
    """
    finite = targets.isfinite()
    both = torch.where(finite, torch.stack([targets - values.detach(), targets]), 0).double()
    means = both.sum(dim=1, keepdim=True) / finite.sum(dim=0)
    unexplained, whole = torch.where(finite, both - means, 0).square().sum(dim=1)
    return torch.where(whole > 0, 1 - unexplained / whole, torch.nan)
