"""Long-only portfolios of risky assets and cash."""

import numpy as np
from gymnasium.spaces import Box

from rra_envs.base import Array


def allocation_space(assets: int) -> Box:
    """A share for each asset, and last the part of wealth to invest in them. The rest is cash."""
    return Box(0.0, 1.0, (assets + 1,), np.float32)


def weights_of(actions: Array) -> Array:
    """The risky assets' weights. Unlike a softmax, this reaches every corner."""
    clipped = np.clip(actions, 0.0, 1.0, dtype=np.float64)
    shares, invested = clipped[..., :-1], clipped[..., -1:]
    total = shares.sum(axis=-1, keepdims=True)
    return np.asarray(invested * shares / np.where(total > 0, total, 1.0))


def kept_after_trading(held: Array, wanted: Array, fee: float) -> Array:
    """The share k of wealth that is left: k = 1 - fee * sum |k * wanted - held|.

    The fee comes out of what is invested, so that cash is never overdrawn.
    """
    kept = np.ones(len(held))
    # The sum is linear between changes of sign, so Newton's method is exact once the signs settle.
    for _ in range(held.shape[1] + 1):
        sign = np.where(kept[:, None] * wanted > held, 1.0, -1.0)
        previous = kept
        kept = (1 + fee * (sign * held).sum(axis=1)) / (1 + fee * (sign * wanted).sum(axis=1))
        if np.abs(kept - previous).max() < 1e-15:
            break
    return kept
