"""Compiles a kernel's source to machine code, with Numba. Imported only when the cache misses."""

import llvmlite.binding as llvm
import numba
from numba import types

from rra_kernels.cpu import exponentials, memory, vectors

_SIGNATURE = types.void(types.CPointer(types.int64))


def object_code(source: str, symbol: str, machine: llvm.TargetMachine) -> bytes:
    """An object file that exports the kernel as `symbol`, and needs nothing of Numba to run."""
    namespace = {
        "__name__": __name__,
        **vectors.NAMESPACE,
        **memory.NAMESPACE,
        **exponentials.NAMESPACE,
    }
    exec(compile(source, "<rra kernel>", "exec"), namespace)  # our own text: no user's is in it
    function = numba.cfunc(_SIGNATURE, error_model="numpy")(namespace["kernel"])
    module = llvm.parse_assembly(function.inspect_llvm())
    module.get_function(function.native_name).name = symbol
    return bytes(machine.emit_object(module))
