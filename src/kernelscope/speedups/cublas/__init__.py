"""Faster GEMMs on NVIDIA: the interposer sends cuBLAS's calls to a tuning's winners."""
