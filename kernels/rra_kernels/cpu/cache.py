"""Keeps object files on disk, up to a size, beyond which the least recently used are deleted.

Numba's own cache is a pickle without a checksum, and opening it starts the whole compiler. An entry
here is a SHA-256 digest and an object file; one that is missing or damaged is compiled again.
"""

import contextlib
import hashlib
import os
import re
import uuid
from pathlib import Path

MOST_BYTES = 1 << 28
_ENTRY = re.compile(r"kernel_[0-9a-f]{32}(\.[0-9a-f]{32})?")  # with a suffix while it is written
_BLOCK = 4096  # the least that a file takes
_unchecked_bytes = MOST_BYTES  # written since the size was last checked, as the first write does


def directory() -> Path:
    """Returns the cache's folder: `$RRA_CACHE_DIR`, or else `rra` in the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return Path(os.environ.get("RRA_CACHE_DIR") or home / "rra")


def symbol_for(content: bytes) -> str:
    """Returns the name of the content's entry, which is also that of the function in it."""
    return "kernel_" + hashlib.sha256(content).hexdigest()[:32]


def _digest(symbol: str, code: bytes) -> bytes:
    return hashlib.sha256(symbol.encode() + code).digest()


def read(symbol: str) -> bytes | None:
    """Returns the object file, or None if it is missing or damaged."""
    entry = b""
    with contextlib.suppress(OSError):
        entry = (directory() / symbol).read_bytes()
        os.utime(directory() / symbol)
    return entry[32:] if entry[:32] == _digest(symbol, entry[32:]) else None


def write(symbol: str, code: bytes) -> None:
    """Stores the object file atomically, if the folder can be written to."""
    global _unchecked_bytes
    partial = directory() / f"{symbol}.{uuid.uuid4().hex}"
    with contextlib.suppress(OSError):  # without a cache, the next process compiles again
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            partial.write_bytes(_digest(symbol, code) + code)
            partial.replace(directory() / symbol)
        finally:
            partial.unlink(missing_ok=True)
        _unchecked_bytes += len(code) + _BLOCK
        if _unchecked_bytes > MOST_BYTES // 16:
            _unchecked_bytes = 0
            _evict(MOST_BYTES - MOST_BYTES // 16)


def _evict(room: int) -> None:
    """Keeps the latest entries that fit in `room` bytes, and every file that is not an entry."""
    entries = []
    for path in directory().iterdir():
        with contextlib.suppress(FileNotFoundError):  # another process is evicting too
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        room -= -(-size // _BLOCK) * _BLOCK
        if room < 0:
            path.unlink(missing_ok=True)
