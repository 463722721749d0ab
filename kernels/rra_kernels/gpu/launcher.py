"""Launches a Triton kernel. No other file uses Triton's private calling convention.

On every call, Triton's own launch inspects each argument to look the compiled kernel up, which
takes longer than a small kernel runs. Here only the addresses change, so the look-up is done once.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any

import torch

_ALIGNMENT = 16  # Triton compiles a kernel anew for each pattern of pointers that are so aligned


class Launcher:
    """A Triton function with its grid and options, and every argument that follows the buffers."""

    def __init__(
        self,
        function: Any,
        grid: tuple[int, int, int],
        constants: torch.Tensor,
        sizes: tuple[int, ...],
        options: dict[str, Any],
    ) -> None:
        self._public = partial(function[grid], **options)
        self._grid, self._constants, self._sizes = grid, constants, sizes
        self._device = constants.get_device()  # -1 in Triton's interpreter
        self._direct: Callable[..., None] | None = None
        self._is_supported = constants.is_cuda

    def run(self, buffers: Sequence[torch.Tensor]) -> None:
        """Queues the kernel on the device's current stream."""
        addresses = [x.data_ptr() for x in buffers]
        is_aligned = not reduce(or_, addresses) % _ALIGNMENT
        if self._direct and is_aligned and torch.cuda.current_device() == self._device:
            try:
                self._direct(addresses)
                return
            except (AttributeError, TypeError):  # the convention has changed; nothing was queued
                self._direct, self._is_supported = None, False
        with torch.cuda.device(self._device):
            compiled = self._public(*buffers, self._constants, *self._sizes)
        if self._is_supported and is_aligned and not self._direct:
            self._direct = self._bind(compiled)

    def _bind(self, compiled: Any) -> Callable[[list[int]], None]:
        from triton.runtime import driver

        grid, device = self._grid, self._device
        rest = self._constants.data_ptr(), *self._sizes
        no_hooks = None, None, None  # a profiler's metadata, and its functions before and after

        def launch(addresses: list[int]) -> None:
            stream = driver.active.get_current_stream(device)
            kernel = compiled.function, compiled.packed_metadata
            compiled.run(*grid, stream, *kernel, *no_hooks, *addresses, *rest)

        return launch
