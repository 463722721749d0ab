"""Runs torch code without torch's overhead, which for a small network is nearly all of the time.

A `captured` method runs once under the `recorder`, whose `rules` turn each operation into `loops`.
`fusion` merges them, `tiling` fits each to the registers, and `codegen` prints them for LLVM. The
result is a `program`. On a GPU, the same method becomes a CUDA graph.
"""

from rra_kernels.capture.arguments import TensorBatch
from rra_kernels.capture.methods import captured, forget, is_captured
from rra_kernels.capture.recording import (
    call_eagerly,
    give_up_recording,
    in_captured_method,
    is_dry_run,
    replayed,
    tensor_view,
)

__all__ = [
    "TensorBatch",
    "call_eagerly",
    "captured",
    "forget",
    "give_up_recording",
    "in_captured_method",
    "is_captured",
    "is_dry_run",
    "replayed",
    "tensor_view",
]
