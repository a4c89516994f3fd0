"""Runs the user's program, and builds the C libraries that are injected into it."""
