"""Loads a kernel's object file into the process, from the cache or freshly built."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from rra_kernels.cpu import cache as disk
from rra_kernels.cpu.object_files import undefined_symbols
from rra_kernels.locks import fork_safe_lock

Native = Callable[[bytes], None]

_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # calls release the GIL
_loaded: dict[str, tuple[Native, Any]] = {}
_lock = fork_safe_lock()  # a child must not inherit a compiler that is half way through


@cache
def host() -> tuple[str, str, str]:
    """Returns the target triple, the CPU and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )


@cache
def _toolchain() -> bytes:
    """Returns everything that decides a kernel's machine code, other than its source."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return repr((host(), llvmlite.__version__)).encode() + b"".join(x.read_bytes() for x in files)


def machine_for(triple: str, cpu: str, features: str) -> Any:
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def _linked(symbol: str, code: bytes) -> tuple[Native, Any]:
    """Returns the object file's function, and the engine that owns its memory."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine_for(*host()))
    # At one symbol that it cannot find, LLVM silently leaves every outside call unlinked.
    if missing := [x for x in sorted(undefined_symbols(code)) if not llvm.address_of_symbol(x)]:
        raise OSError(f"a kernel calls {', '.join(missing)}, which this process does not have")
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(symbol)):
        raise OSError("a kernel's object file lacks its entry point")
    return _PROTOTYPE(address), engine


def load(source: str, build: Callable[[str, Any], bytes]) -> Native:
    """Returns the kernel for `source`. On a cache miss, `build(symbol, machine)` compiles it."""
    with _lock:
        if source not in _loaded:
            symbol = disk.symbol_for(_toolchain() + source.encode())
            code = disk.read(symbol)
            if code is None:
                code = build(symbol, machine_for(*host()))
                disk.write(symbol, code)
            _loaded[source] = _linked(symbol, code)
        return _loaded[source][0]
