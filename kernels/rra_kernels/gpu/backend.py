"""Chooses a launch's tile and grid, and calls or compiles its Triton kernel."""

import hashlib
import linecache
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from rra_kernels.gpu.codegen import Kernel, Tile
from rra_kernels.launch import Launch

_WARP = 32
_TILE_NUMBERS = 8192  # float64 that a parallel tile holds: 64 registers for each of 256 threads
_LOADS_IN_FLIGHT = 48  # for each thread of an unrolled tile
_LANES_PER_PROCESSOR = 256  # with this many, lanes alone hide the memory's latency
_MOST_CHUNKS = 1024
_TRITON_TYPES = {"bool": "u1", "bfloat": "bf", "float": "fp", "uint": "u", "int": "i"}


def _floor_power_of_two(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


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
        """Returns a tile whose rows are scanned in parallel, unless the lanes fill the GPU."""
        loads = sum(map(len, launch.loads().values()))
        numbers = max(loads + len(launch.scan.step), 1)
        saturated = launch.lanes >= _LANES_PER_PROCESSOR * self.processors
        if launch.parallel and not saturated and launch.steps > 16:
            lanes = min(_floor_power_of_two(2 * launch.lanes - 1), _WARP)
            elements = _floor_power_of_two(_TILE_NUMBERS // (numbers + len(launch.parallel.fields)))
            return Tile(max(elements // lanes, 8), lanes, 8, parallel=True)
        rows = _floor_power_of_two(min(_LOADS_IN_FLIGHT // numbers, launch.steps))
        warps = 4 if saturated else 1
        return Tile(rows, _WARP * warps, warps, parallel=False)

    def chunks(self, launch: Launch) -> int:
        tile = self.tile(launch)
        blocks = -(-launch.lanes // tile.lanes)
        if not tile.parallel or 2 * blocks > self.processors:
            return 1
        # Chunks cost two more launches, which a few tiles in a row would not repay.
        tiles = launch.steps // tile.rows
        return min(4 * self.processors // blocks, tiles // 2, _MOST_CHUNKS) if tiles > 16 else 1

    def source(self, launch: Launch) -> str:
        return Kernel(launch, self.tile(launch)).source

    def compile(self, launch: Launch) -> Callable[[Sequence[Any]], None]:
        tile = self.tile(launch)
        kernel = Kernel(launch, tile)
        run = define(kernel.source)[-(-launch.lanes // tile.lanes), launch.chunks]
        constants = torch.tensor([*kernel.constants, 0], dtype=torch.float64, device=self.device)
        arguments = constants, *kernel.sizes.values()
        options = _options(tile)
        index = self.device.index if self.device.type == "cuda" else -1

        def call(buffers: Sequence[Any]) -> None:
            with torch.cuda.device(index):
                run(*buffers, *arguments, **options)

        return call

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
        # As in a real launch, the compiler learns which pointers and strides are multiples of 16.
        aligned = [
            *kernel.pointers,
            *(x for x in ("lanes", *kernel.strides) if not kernel.sizes[x] % 16),
        ]
        return compiled_for(capability, kernel.source, signature, aligned, _options(tile))


def compiled_for(
    capability: int, source: str, signature: dict[str, str], aligned: list[str], options: Any
) -> Any:
    """Returns Triton's compiled kernel, whose `asm` holds the PTX. It needs no GPU."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    hints = {(list(signature).index(name),): [["tt.divisibility", 16]] for name in aligned}
    target = GPUTarget("cuda", capability, _WARP)
    return triton.compile(ASTSource(define(source), signature, attrs=hints), target, options)


def _triton_type(dtype: str) -> str:
    kind = dtype.rstrip("0123456789")
    return _TRITON_TYPES[kind] + dtype.removeprefix(kind)
