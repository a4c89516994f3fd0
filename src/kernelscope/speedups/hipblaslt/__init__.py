"""Faster GEMMs on AMD: an override file makes hipBLASLt choose other kernels of its own."""
