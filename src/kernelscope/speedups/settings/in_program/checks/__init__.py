"""Checks the changed program against the untouched one, on its own data."""
