"""Metrics: their tables, their values for each dispatch, and the one rule that aggregates them."""
