"""The CPU back end: Numba code over explicit SIMD vectors."""
