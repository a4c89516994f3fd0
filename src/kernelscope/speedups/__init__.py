"""The ways to make an unmodified program faster."""
