"""Chooses among the kernels that hipBLASLt already has, through its override file. Nothing is rebuilt."""
