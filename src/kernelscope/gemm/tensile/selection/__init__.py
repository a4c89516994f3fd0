"""Which solution an installed rocBLAS or hipBLASLt picks for a problem, read from its library files."""
