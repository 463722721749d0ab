"""Records an episode as a GIF."""

import io
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from gymnasium.wrappers import TimeLimit
from PIL import Image

from rra.agents import Agent
from rra.agents.sampling.masks import KEY, given_mask
from rra.storage.files import replace_file

MOST_FRAMES = 1500
_LARGEST_SIDE, _MOST_FRAMES_A_SECOND = 480, 30
_MARK = b"An episode, recorded by rra"


def _frames(agent: Agent[Any], env: Any, seed: int, stride: int) -> Iterator[Any]:
    policy, (observation, info), reward, ended = agent.policy(), env.reset(seed=seed), None, False
    yield env.render()
    while not ended:
        for _ in range(stride):
            if agent.action_mask.counts:
                info = {**(info or {}), KEY: given_mask(env, observation, info)}
            action = policy(observation, reward, info)
            observation, reward, terminated, truncated, info = env.step(action)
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
    """Writes one of the agent's episodes as a GIF. `env` must render as "rgb_array"."""
    env = TimeLimit(env, agent.settings.time_limit) if agent.settings.time_limit else env
    rate = env.metadata.get("render_fps") or _MOST_FRAMES_A_SECOND
    stride, buffer = math.ceil(rate / _MOST_FRAMES_A_SECOND), io.BytesIO()
    with env:
        frames = _frames(agent, agent.restore_wrappers(env), seed, stride)
        first, *rest = map(_small, islice(frames, MOST_FRAMES))
    options = {"duration": 1000 * stride / rate, "loop": 0, "comment": _MARK}
    first.save(buffer, "GIF", save_all=True, append_images=rest, **options)
    replace_file(path, buffer.getvalue(), _is_ours)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(2048)
