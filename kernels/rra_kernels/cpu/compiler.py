"""Compiles a kernel's source to machine code, with Numba. Imported only when the cache misses."""

import llvmlite.binding as llvm
import numba
from numba import types

from rra_kernels.cpu import exponentials, memory, vectors

_SIGNATURE = types.void(types.CPointer(types.int64))
# In place of Numba's wrapper for C, which reports errors by way of Numba's own library.
_ENTRY = """
declare i32 @"{body}"(ptr, ptr, ptr)
define void @{symbol}(ptr %words) {{
  %result = alloca ptr
  %error = alloca ptr
  call i32 @"{body}"(ptr %result, ptr %error, ptr %words)
  ret void
}}
"""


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
    body = function.native_name.removeprefix("cfunc.")
    if len(list(module.get_function(body).arguments)) != 3:
        raise TypeError("Numba's calling convention has changed")
    entry = llvm.parse_assembly(_ENTRY.format(body=body, symbol=symbol))
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(entry)
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != symbol and not each.name.startswith("llvm."):
            each.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))
