"""Runs a program recorded or tuned."""
