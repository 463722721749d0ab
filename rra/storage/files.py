"""Changes a folder safely: under a lock, and by atomic renames of completely written files."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

_WRITING, _WORKING = ".rra-writing.lock", ".rra-working.lock"
_PARTIAL, _STAGING, _COMMITTED, _DELETE = (
    ".rra.partial",
    ".rra-staging",
    ".rra-ready",
    ".rra-delete",
)
_PARTIAL_OF_FORMAT_1 = re.compile(r"\.\w+-[0-9a-f]{16}\.safetensors\.\d+\.partial")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Makes an `OSError` name this path. The error for a full disk would otherwise name none."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def _lock(path: Path, wait: bool) -> Iterator[None]:
    if path.parent.exists() and not path.parent.is_dir():
        raise NotADirectoryError(f"{path.parent} is a file, not a folder")
    with naming(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(path).acquire(blocking=wait)
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # a waiter then locks a new file; Windows deletes it by itself
                path.unlink()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates the folder, locks out other writers, and cleans up after any that was killed."""
    with _lock(folder / _WRITING, wait=True):
        for path in folder.glob(".*.partial"):
            if path.name == _PARTIAL or _PARTIAL_OF_FORMAT_1.fullmatch(path.name):
                path.unlink()
        shutil.rmtree(folder / _STAGING, ignore_errors=True)
        _finish_commit(folder)
        yield


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Reserves the folder for a whole training run. Refuses one that is in use or read-only."""
    try:
        with _lock(folder / _WORKING, wait=False):
            settle(folder)
            yield
    except Timeout:
        raise ValueError(f"another process is training in {folder}") from None


def write_whole(path: Path, chunks: Iterable[Any]) -> None:
    """Writes the buffers to a file atomically. Its folder must be `locked`."""
    partial = path.with_name(_PARTIAL)
    try:
        with naming(path), partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def not_ours(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} is not as rra wrote it, so rra will not replace it: move it, or write elsewhere"
    )


def replace_file(path: Path, contents: bytes, is_ours: Callable[[Path], bool]) -> None:
    """Writes one file atomically. An existing file must be empty, or pass `is_ours`."""
    with locked(path.parent):
        if path.exists() and path.stat().st_size and not is_ours(path):
            raise not_ours(path)
        write_whole(path, [contents])


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Locks the folder, and yields an empty subfolder in which to prepare a `commit`."""
    with locked(folder):
        try:
            with naming(folder):
                (folder / _STAGING).mkdir()
                yield folder / _STAGING
        finally:
            shutil.rmtree(folder / _STAGING, ignore_errors=True)


def link(path: Path, destination: Path) -> None:
    """Hard-links a file, or copies it where the file system has no hard links."""
    destination.parent.mkdir(exist_ok=True)
    try:
        destination.hardlink_to(path)
    except OSError:
        shutil.copyfile(path, destination)


def commit(staged: Path, obsolete: Iterable[Path]) -> None:
    """Moves the staged files to their `locked` parent folder, and deletes the `obsolete` ones.

    One rename is the commit point. After a kill, the next process to open the parent finishes the
    moves.
    """
    folder = staged.parent
    for new in (staged / path.relative_to(folder) for path in obsolete):
        if not new.exists():
            new.parent.mkdir(parents=True, exist_ok=True)
            new.with_name(new.name + _DELETE).touch()
    staged.rename(folder / _COMMITTED)
    _finish_commit(folder)


def _finish_commit(folder: Path) -> None:
    if not (ready := folder / _COMMITTED).is_dir() or ready.is_symlink():
        return
    files = [path for path in ready.rglob("*") if not path.is_dir()]
    # JSON records move after the tensors that they name, so a concurrent reader finds both.
    for path in sorted(files, key=lambda x: (x.suffix == _DELETE, x.suffix == ".json")):
        target = folder / path.relative_to(ready)
        if path.suffix == _DELETE:
            target.with_suffix("").unlink(missing_ok=True)
            path.unlink()
        else:
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
    shutil.rmtree(ready)


def settle(folder: Path) -> None:
    """Waits for a `commit` in progress, or finishes one that was killed. Call it before reading."""
    if (folder / _COMMITTED).is_dir():
        with locked(folder):
            pass
