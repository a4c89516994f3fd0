"""The folder that goes first on a program's PYTHONPATH. It uses the standard library alone."""
