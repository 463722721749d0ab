"""An episode as a GIF."""

import io
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from rra.agents import Agent
from rra.storage.folder import replace_file

MOST_FRAMES = 1500
_LARGEST_SIDE, _MOST_FRAMES_A_SECOND = 480, 30


def _frames(agent: Agent[Any], env: Any, seed: int, stride: int) -> Iterator[Any]:
    policy, observation, reward, ended = agent.policy(), env.reset(seed=seed)[0], None, False
    yield env.render()
    while not ended:
        for _ in range(stride):
            observation, reward, terminated, truncated, _ = env.step(policy(observation, reward))
            if ended := terminated or truncated:
                break
        yield env.render()


def _small(frame: Any) -> Image.Image:
    if frame is None:
        raise ValueError('the environment draws nothing under render_mode="rgb_array"')
    image = Image.fromarray(frame)
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return image.quantize(method=Image.Quantize.FASTOCTREE)


def film(agent: Agent[Any], env: Any, path: Path, seed: int) -> None:
    """`env` renders as "rgb_array"."""
    rate = env.metadata.get("render_fps") or _MOST_FRAMES_A_SECOND
    stride, buffer = math.ceil(rate / _MOST_FRAMES_A_SECOND), io.BytesIO()
    with env:
        first, *rest = map(_small, islice(_frames(agent, env, seed, stride), MOST_FRAMES))
    first.save(
        buffer, "GIF", save_all=True, append_images=rest, duration=1000 * stride / rate, loop=0
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, buffer.getvalue())
