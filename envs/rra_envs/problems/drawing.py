"""Renders the environments as arrays, without a window system."""

import numpy as np

from rra_envs.base.simulation import Array

AGENT = (220, 50, 47)
_LOW, _HIGH = np.array([40, 55, 100]), np.array([250, 235, 170])


def shaded(values: Array, pixels: int = 1) -> Array:
    """Returns an RGB heat map, dark where the values are low. Each is a square `pixels` wide."""
    share = (values - values.min()) / (np.ptp(values) or 1)
    colours = (_LOW + share[..., None] * (_HIGH - _LOW)).astype(np.uint8)
    return np.asarray(colours.repeat(pixels, axis=0).repeat(pixels, axis=1))


def with_agent(image: Array, row: float, column: float, radius: float) -> Array:
    rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
    image[np.hypot(rows - row, columns - column) <= radius] = AGENT
    return image
