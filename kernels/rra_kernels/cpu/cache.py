"""Keeps compiled kernels on disk, and loads them into the process.

Numba's own cache is a pickle without a checksum, and opening it starts the whole compiler. An entry
here is a SHA-256 digest and an object file; one that is missing or damaged is compiled again.
"""

import contextlib
import ctypes
import hashlib
import os
import threading
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

Native = Callable[[bytes], None]

_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # calls release the GIL
_loaded: dict[str, tuple[Native, Any]] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that is half way through
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def directory() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return Path(os.environ.get("RRA_CACHE_DIR") or home / "rra")


@cache
def host() -> tuple[str, str, str]:
    """The target triple, the CPU and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )


@cache
def _toolchain() -> bytes:
    """All but the source that decides the machine code."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return repr((host(), llvmlite.__version__)).encode() + b"".join(x.read_bytes() for x in files)


def _machine() -> Any:
    triple, cpu, features = host()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def _digest(symbol: str, code: bytes) -> bytes:
    return hashlib.sha256(symbol.encode() + code).digest()


def _read(symbol: str) -> bytes | None:
    try:
        entry = (directory() / symbol).read_bytes()
    except OSError:
        return None
    return entry[32:] if entry[:32] == _digest(symbol, entry[32:]) else None


def _write(symbol: str, code: bytes) -> None:
    partial = directory() / f"{symbol}.{uuid.uuid4().hex}"
    with contextlib.suppress(OSError):  # without a cache, the next process compiles again
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            partial.write_bytes(_digest(symbol, code) + code)
            partial.replace(directory() / symbol)
        finally:
            partial.unlink(missing_ok=True)


def load(source: str, build: Callable[[str, Any], bytes]) -> Native:
    """The kernel that `source` describes. `build(symbol, machine)` makes its object file."""
    with _lock:
        if source not in _loaded:
            symbol = "kernel_" + hashlib.sha256(_toolchain() + source.encode()).hexdigest()[:32]
            code = _read(symbol)
            if code is None:
                code = build(symbol, _machine())
                _write(symbol, code)
            empty = llvm.parse_assembly("")
            engine = llvm.create_mcjit_compiler(empty, _machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[source] = _PROTOTYPE(engine.get_function_address(symbol)), engine
        return _loaded[source][0]
