"""Splits a kernel's dispatches into groups that behave differently, and finds what tells them apart."""
