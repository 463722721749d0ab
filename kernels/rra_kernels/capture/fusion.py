"""Loop fusion, dead-store elimination, and memory planning for the temporaries that remain."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rra_kernels.capture.loops import Loop, Region, Step, with_args
from rra_kernels.graph import Node, reduce

_LONGEST_EPILOGUE = 12  # operations after a reduction, where they are printed once for each row


class _Group:
    """A loop that others are fused into, with the regions that it reads and writes, by buffer."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.reduces, self.count = loop, loop.reduction is not None, 1
        self.reads, self.writes = (defaultdict[int, set[Region]](set) for _ in range(2))
        sizes = loop.sizes
        for regions, nodes in ((self.reads, loop.loads), (self.writes, loop.stores)):
            for node in nodes:
                regions[node.label.buffer].add(Region.of(node, sizes))

    def conflicts(self, later: "_Group") -> Iterator[tuple[Node, Node]]:
        """Yields the data dependences: overlapping accesses, of which at least one is a store."""
        pairs = (self.writes, later.reads), (self.writes, later.writes), (self.reads, later.writes)
        for ours, theirs in pairs:
            for buffer in theirs.keys() & ours.keys():
                yield from (
                    (x.node, y.node) for x in ours[buffer] for y in theirs[buffer] if x.overlaps(y)
                )

    def can_fuse(self, later: "_Group") -> bool:
        """Whether each iteration of `later` depends only on the same iteration of this loop."""
        return (
            self.loop.shape == later.loop.shape
            and not later.reduces
            and not (self.reduces and self.count > _LONGEST_EPILOGUE)
            and all(x == y and not x.args for x, y in self.conflicts(later))
        )

    def fuse(self, later: "_Group") -> None:
        """Appends the one store of `later`, forwarding this loop's stored values to its loads."""
        ((place, value),) = later.loop.stores.items()
        stores = self.loop.stores
        stored = {x: stores[x] for x in later.loop.loads if x in stores}
        value, *index = reduce([value, *place.args], with_args, stored)
        stores[with_args(place, index)] = value
        self.count += 1
        for ours, theirs in ((self.reads, later.reads), (self.writes, later.writes)):
            for buffer, regions in theirs.items():
                ours[buffer] |= regions


def _place(groups: list[_Group], new: _Group) -> None:
    """Fuses `new` into the last loop that it depends on, or a later one, or else appends it."""
    fallback = None
    for group in reversed(groups):
        if any(group.conflicts(new)):
            fallback = group if group.can_fuse(new) else fallback
            break
        if not group.reduces and group.can_fuse(new):
            fallback = group
    if fallback:
        fallback.fuse(new)
    else:
        groups.append(new)


def fused(steps: Sequence[Step], temporary: set[int]) -> list[Step]:
    """Returns the same work in fewer loops, without stores to temporaries that nothing reads."""
    merged: list[Step] = []
    groups: list[_Group] = []
    for step in _without_dead_stores(steps, temporary):
        if isinstance(step, Loop):
            _place(groups, _Group(step))
        else:
            merged += [*(group.loop for group in groups), step]
            groups = []
    return _without_dead_stores([*merged, *(group.loop for group in groups)], temporary)


def _without_dead_stores(steps: Sequence[Step], temporary: set[int]) -> list[Step]:
    kept: list[Step] = []
    unread = set(temporary)
    for step in reversed(steps):
        if isinstance(step, Loop):
            stores = {x: value for x, value in step.stores.items() if x.label.buffer not in unread}
            if not stores:
                continue
            step = Loop(step.shape, stores)
            unread.difference_update(node.label.buffer for node in step.loads)
        kept.append(step)
    return kept[::-1]


def arena_offsets(steps: Sequence[Step], sizes: Mapping[int, int]) -> tuple[dict[int, int], int]:
    """Returns a byte offset in one arena for each temporary buffer in use, and the arena's size.

    A buffer takes the place of the last one of its size to be freed, which is still in the cache.
    """
    uses = [
        dict.fromkeys(
            x.label.buffer for x in (*step.loads, *step.stores) if x.label.buffer in sizes
        )
        for step in steps
        if isinstance(step, Loop)
    ]
    last = {buffer: index for index, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[int, int] = {}
    free, end = defaultdict[int, list[int]](list), 0
    for index, buffers in enumerate(uses):
        # An odd number of cache lines puts equal buffers in different cache sets.
        lines = {buffer: -(-sizes[buffer] // 64) | 1 for buffer in buffers}
        for buffer in (x for x in buffers if x not in offsets):
            if not free[lines[buffer]]:
                free[lines[buffer]].append(end)
                end += 64 * lines[buffer]
            offsets[buffer] = free[lines[buffer]].pop()
        for buffer in (x for x in buffers if last[x] == index):
            free[lines[buffer]].append(offsets[buffer])
    return offsets, end
