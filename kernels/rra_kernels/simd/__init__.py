"""Explicit SIMD code as LLVM IR, for both the Numba kernels and the recorded programs.

LLVM's own vectoriser gives up on loops over many pointers or interleaved statistics, and it cannot
scan within a register. Explicit vectors always vectorise, and LLVM splits them to fit any CPU.
"""
