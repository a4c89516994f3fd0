"""The source of our own GPU kernels."""
