"""Logs that were made elsewhere, judged and arranged as an experiment."""
