"""Measures instruction latencies on this machine's NVIDIA GPU, with kernels that our assembler writes."""
