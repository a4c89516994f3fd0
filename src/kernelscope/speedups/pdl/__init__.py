"""Programmatic dependent launch (PDL) in the CUDA graphs of a program that was not written for it."""
