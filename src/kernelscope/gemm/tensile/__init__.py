"""Tensile, the generator behind the kernels of rocBLAS and hipBLASLt: its configs, logic and libraries."""
