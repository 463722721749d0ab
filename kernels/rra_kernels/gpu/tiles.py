"""Divides a launch into tiles and chunks, from its shape and the number of processors.

Lanes are the cheapest source of threads. Where they are too few, each lane gets several threads,
one for each segment of a tile. Where even that leaves processors idle, the rows go in chunks.
"""

from typing import NamedTuple

from rra_kernels.launch import Launch

WARP = 32
_SECTOR = 8  # lanes of float32 in 32 bytes, the least that memory delivers
_NUMBERS_PER_THREAD = 64  # of inputs, states and outputs: more would spill from its registers
_MOST_DEPTH = 8
_LANES_PER_PROCESSOR = 256  # with this many, lanes alone hide the memory's latency
_PROGRAMS_PER_PROCESSOR = 8  # that chunks aim for
_MOST_TILES_UNCHUNKED = 32  # chunks cost two more launches, which fewer tiles would not repay


class Tile(NamedTuple):
    """What a program holds at a time: `segments` runs of `depth` rows, for `lanes` lanes.

    A thread takes one segment of one lane, row by row. All four numbers are powers of two.
    """

    segments: int
    depth: int
    lanes: int
    warps: int
    prefetch: bool = False
    """Whether to load the next tile before working on this one."""

    @property
    def rows(self) -> int:
        return self.segments * self.depth

    @property
    def is_narrow(self) -> bool:
        """Whether neighbouring threads would touch memory far apart, were each to read its own."""
        return self.lanes < _SECTOR and self.segments > 1

    def blocks(self, launch: Launch) -> int:
        """Returns how many tiles lie side by side."""
        return -(-launch.lanes // self.lanes)


def _floor_power_of_two(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


def ceil_power_of_two(number: int) -> int:
    return _floor_power_of_two(2 * number - 1)


def _depth(launch: Launch) -> int:
    """Returns how many rows a thread can hold."""
    parts = *launch.loads().values(), launch.scan.step, *launch.scan.outputs
    return min(_floor_power_of_two(_NUMBERS_PER_THREAD // sum(map(len, parts))), _MOST_DEPTH)


def _segmented(launch: Launch, lanes: int, warps: int) -> Tile:
    """Returns a tile of at most so many lanes and warps, with a thread for each segment."""
    depth, lanes = _depth(launch), min(ceil_power_of_two(launch.lanes), lanes)
    segments = min(warps * WARP // lanes, ceil_power_of_two(-(-launch.steps // depth)))
    return Tile(segments, depth, lanes, max(segments * lanes // WARP, 1))


def tile_for(launch: Launch, processors: int) -> Tile:
    """Returns the widest tile that keeps every processor busy."""
    share, capacity = launch.lanes // processors, _depth(launch)
    depth = min(capacity, ceil_power_of_two(launch.steps))
    if share >= _LANES_PER_PROCESSOR:  # a thread with few rows takes several lanes
        return Tile(1, depth, 4 * WARP * min(capacity // depth, 4), 4)
    if not launch.parallel or launch.steps <= depth:
        return Tile(1, depth, WARP, 1, prefetch=launch.steps > depth > 1)
    if launch.chunks > 1 or share >= 2 * WARP:
        return _segmented(launch, WARP, 4)
    tile = _segmented(launch, max(_floor_power_of_two(share), _SECTOR), 8)
    # Alone on its processor, a program has no other's work to do while it waits for memory.
    return tile._replace(prefetch=tile.blocks(launch) <= processors and launch.steps > tile.rows)


def chunks_for(launch: Launch, processors: int) -> int:
    """Returns how many chunks of rows to run at once: 1, unless most processors would idle."""
    tile = tile_for(launch, processors)
    if 2 * tile.blocks(launch) > processors or launch.steps <= _MOST_TILES_UNCHUNKED * tile.rows:
        return 1
    tile = _segmented(launch, WARP, 4)
    wanted = _PROGRAMS_PER_PROCESSOR * processors // tile.blocks(launch)
    return min(wanted, launch.steps // (2 * tile.rows))
