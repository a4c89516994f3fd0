"""Captures: their format, their readers and what is computed from them."""
