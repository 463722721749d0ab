"""The GPU back end: Triton code, for CUDA tensors."""
