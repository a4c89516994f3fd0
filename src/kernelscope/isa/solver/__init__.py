"""Derives a spec by asking nvdisasm about words."""
