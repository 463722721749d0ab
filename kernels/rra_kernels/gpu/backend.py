"""Compiles a launch's Triton kernel, for this card or ahead of time for any."""

import hashlib
import linecache
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from rra_kernels.gpu.codegen import Kernel
from rra_kernels.gpu.launcher import Launcher
from rra_kernels.gpu.tiles import WARP, Tile, chunks_for, tile_for
from rra_kernels.launch import Launch

_TRITON_TYPES = {"bool": "u1", "bfloat": "bf", "float": "fp", "uint": "u", "int": "i"}


def _options(tile: Tile) -> dict[str, Any]:
    return {"num_warps": tile.warps, "enable_fp_fusion": True}


@cache
def define(source: str) -> Any:
    """Returns the source's function `kernel`, which Triton compiles at its first launch."""
    import triton
    import triton.language

    name = f"<rra kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name  # Triton reads it back
    namespace = {"__name__": __name__, "triton": triton, "tl": triton.language}
    exec(compile(source, name, "exec"), namespace)  # our own text: no user's is in it
    return namespace["kernel"]


class Gpu(NamedTuple):
    """The `Backend` that runs Triton kernels."""

    device: torch.device
    """A CUDA device, or the CPU for Triton's interpreter."""
    processors: int
    """The number of streaming multiprocessors."""

    def tile(self, launch: Launch) -> Tile:
        return tile_for(launch, self.processors)

    def chunks(self, launch: Launch) -> int:
        return chunks_for(launch, self.processors)

    def source(self, launch: Launch) -> str:
        return Kernel(launch, self.tile(launch)).source

    def compile(self, launch: Launch) -> Callable[[Sequence[Any]], None]:
        tile = self.tile(launch)
        kernel = Kernel(launch, tile)
        grid = tile.blocks(launch), launch.chunks, 1
        constants = torch.tensor([*kernel.constants, 0], dtype=torch.float64, device=self.device)
        sizes = tuple(kernel.sizes.values())
        return Launcher(define(kernel.source), grid, constants, sizes, _options(tile)).run

    def scratch(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.float64, device=self.device)

    def compile_ahead(self, launch: Launch, capability: int) -> Any:
        """Compiles the launch for a compute capability, such as 90 for an H100, without a GPU."""
        tile = self.tile(launch)
        kernel = Kernel(launch, tile)
        dtypes = [layout.dtype for layout in launch.inputs.values()]
        dtypes += [launch.output_dtype] * len(launch.scan.outputs)
        dtypes += ["float64"] * (len(kernel.pointers) - len(dtypes))
        signature = {
            **{
                name: "*" + _triton_type(x) for name, x in zip(kernel.pointers, dtypes, strict=True)
            },
            **{name: "i32" if size < 2**31 else "i64" for name, size in kernel.sizes.items()},
        }
        # As in a real launch, the compiler learns what is a multiple of 16, and what is 1.
        aligned = [
            *kernel.pointers,
            *(x for x in ("lanes", *kernel.strides) if not kernel.sizes[x] % 16),
        ]
        ones = [x for x in ("lanes", *kernel.strides) if kernel.sizes[x] == 1]
        signature |= dict.fromkeys(ones, "constexpr")
        return compiled_for(capability, kernel.source, signature, aligned, _options(tile))


def compiled_for(
    capability: int, source: str, signature: dict[str, str], aligned: list[str], options: Any
) -> Any:
    """Returns Triton's compiled kernel, whose `asm` holds the PTX. It needs no GPU."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    hints = {(list(signature).index(name),): [["tt.divisibility", 16]] for name in aligned}
    target = GPUTarget("cuda", capability, WARP)
    ones = {name: 1 for name, kind in signature.items() if kind == "constexpr"}
    return triton.compile(ASTSource(define(source), signature, ones, hints), target, options)


def _triton_type(dtype: str) -> str:
    kind = dtype.rstrip("0123456789")
    return _TRITON_TYPES[kind] + dtype.removeprefix(kind)
