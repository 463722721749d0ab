"""Steps single environments one after another, in this process or in a worker process.

A physics engine holds Python's GIL for much of each step, so a thread would gain nothing. This
module is outside `rra.agents` so that a worker does not import torch.
"""

import contextlib
import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import FunctionType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from rra_envs.base.step_fields import Field, read_fields

Array = NDArray[Any]
Encode = Callable[[Sequence[Any]], Array]
Read = Callable[[Any, Any, Any, Any], Sequence[float]]
"""From a step's observation, reward, action and info to its quantities."""
Look = Callable[[Any, Any, Any, bool], Any]
"""From an environment, its observation and info, and whether its episode ended, to more to see."""

_SPIN_SECONDS = 5e-4  # waking a process that sleeps takes as long as a step
OLD_GYM = (
    "it has the old Gym interface. In Gymnasium's, `reset(seed=None, options=None)` returns "
    "(observation, info), and `step` returns (observation, reward, terminated, truncated, info)"
)


def _copied(value: Any) -> Any:
    """Copies an observation, since environments reuse their buffers and may share them."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: _copied(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [_copied(part) for part in value]
    return value if isinstance(value, int | float | np.generic) else np.asarray(value).copy()


def reset(env: Any, seed: int | None = None, look: Look | None = None) -> Any:
    """Resets a single environment. Returns a copy of its observation, paired with any `look`."""
    try:
        result = env.reset() if seed is None else env.reset(seed=seed)
    except TypeError as error:
        if not re.search(
            r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)
        ):
            raise
        raise TypeError(f"the environment's {error}: {OLD_GYM}") from None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise TypeError(f"the environment's `reset` returns no info: {OLD_GYM}")
    return (_copied(result[0]), look(env, *result, False)) if look else _copied(result[0])


def step(
    env: Any, action: Any, read: Read, look: Look | None = None
) -> tuple[Any, Any, bool, bool]:
    """Steps a single environment. Returns what `reset` does, its quantities and its two flags."""
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except ValueError as error:  # which may arise in a wrapper
        if "(expected 5, got 4)" not in str(error):
            raise
        raise TypeError(f"the environment's `step` returns four values: {OLD_GYM}") from None
    terminated, truncated, seen = bool(terminated), bool(truncated), _copied(observation)
    seen = (seen, look(env, observation, info, terminated or truncated)) if look else seen
    return seen, read(observation, reward, action, info), terminated, truncated


@cache
def _no_flags(count: int) -> tuple[Array, Array]:
    return np.zeros(count, bool), np.zeros(count, bool)


def step_each(
    envs: Sequence[Any],
    actions: Array,
    encode: Encode,
    read: Read,
    look: Look | None = None,
    resets: bool = True,
) -> tuple[Array, ...]:
    """Steps each environment, and if it `resets`, begins a new episode where one has ended.

    Returns five arrays: the observations before any reset, the observations after it, the
    quantities [B, Q], and the terminated and truncated flags.
    """
    steps = [step(env, actions[index], read, look) for index, env in enumerate(envs)]
    seen, quantities, terminated, truncated = zip(*steps, strict=True)
    observations = final_observations = encode(seen)
    has_ended = True in terminated or True in truncated
    flags = (np.array(terminated), np.array(truncated)) if has_ended else _no_flags(len(envs))
    if resets and has_ended:
        ended = (flags[0] | flags[1]).nonzero()[0]
        observations = final_observations.copy()
        observations[ended] = encode([reset(envs[index], None, look) for index in ended.tolist()])
    return final_observations, observations, np.array(quantities, float), *flags


def _receive(connection: socket.socket, into: Array) -> Array:
    """Fills `into` from the socket, polling briefly before it blocks."""
    rest, deadline = into.data.cast("B"), time.perf_counter() + _SPIN_SECONDS
    while rest:
        try:
            count = connection.recv_into(
                rest, 0, socket.MSG_DONTWAIT * (time.perf_counter() < deadline)
            )
        except BlockingIOError:
            os.sched_yield()
            continue
        except ConnectionError:
            count = 0
        if not count:
            raise ConnectionError("the process that steps the environments has ended")
        rest = rest[count:]
    return into


def _stop(process: "subprocess.Popen[bytes]", connection: socket.socket, parent: int) -> None:
    connection.close()
    if os.getpid() == parent:
        process.kill()
        process.wait()


def _code_digest(env: Any) -> bytes:
    """Hashes the constants and functions of an environment's code, which a user may patch."""
    classes = [x for x in type(env.unwrapped).__mro__ if x.__module__.startswith("gymnasium.envs")]
    facts = []
    for owner in (*classes, *(sys.modules[x.__module__] for x in classes)):
        for name, value in sorted(vars(owner).items()):
            if isinstance(value, FunctionType):
                value = (
                    value.__code__.co_filename,
                    value.__code__.co_firstlineno,
                    value.__defaults__,
                )
            if isinstance(value, int | float | str | tuple | list | dict | np.ndarray):
                facts += [] if name.startswith("__") and name != "__init__" else [name, value]
    return hashlib.sha256(repr(facts).encode()).digest()


class Worker:
    """A subprocess that steps `count` environments, each made from `EnvSpec(**recipe)`.

    `size` is the length of a flattened observation, and `fields` are read from each step. Call
    `has_same_code_as` once, then `reset` once, and then `step_async` and `step_wait` in turn.
    """

    def __init__(self, recipe: dict[str, Any], count: int, size: int, fields: list[Field]) -> None:
        self._connection, child_end = socket.socketpair()
        self._connection.setblocking(True)
        self.count, self._size, self._quantities = count, size, 1 + len(fields)
        job = json.dumps([child_end.fileno(), recipe, count, fields])
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-W", "ignore", "-m", __name__, job],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        self.close = weakref.finalize(self, _stop, self._process, self._connection, os.getpid())

    def has_same_code_as(self, env: Any) -> bool:
        """Returns False if the user has patched `env`'s code here, or the worker has failed."""
        try:
            return _receive(self._connection, np.empty(32, np.uint8)).tobytes() == _code_digest(env)
        except ConnectionError:
            return False

    def reset(self, seeds: Sequence[int]) -> Array:
        """Seeds and resets the environments, and returns their observations [count, size]."""
        self._connection.sendall(np.array(seeds, np.int64).data)
        return _receive(self._connection, np.empty((self.count, self._size), np.float32))

    def step_async(self, actions: Array) -> None:
        with contextlib.suppress(ConnectionError):  # `step_wait` will say so
            self._connection.sendall(actions.tobytes())

    def step_wait(self) -> tuple[Array, ...]:
        """Waits for the step, and returns the same five arrays as `step_each`."""
        count, size = self.count, self._size
        table = _receive(self._connection, np.empty((count, 2 * size + self._quantities + 2)))
        return table[:, :size], table[:, size : 2 * size], table[:, 2 * size : -2], *table[:, -2:].T


def _serve(descriptor: int, recipe: dict[str, Any], count: int, fields: list[Field]) -> None:
    def encode(observations: Sequence[Any]) -> Array:
        return np.array(observations, np.float32).reshape(len(observations), -1)

    connection, envs = (
        socket.socket(fileno=descriptor),
        [gymnasium.make(EnvSpec(**recipe)) for _ in range(count)],
    )
    space: Any = envs[0].action_space
    with contextlib.suppress(ConnectionError):
        connection.sendall(_code_digest(envs[0]))
        seeds = _receive(connection, np.empty(count, np.int64)).tolist()
        connection.sendall(encode(list(map(reset, envs, seeds))).data)
        while True:
            actions = _receive(connection, np.empty((len(envs), *space.shape), space.dtype))
            arrays = step_each(envs, actions, encode, partial(read_fields, fields))
            connection.sendall(np.column_stack(arrays).tobytes())


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
