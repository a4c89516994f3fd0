"""GEMM tuning on NVIDIA GPUs."""
