"""Records what an unmodified program runs, as a Capture."""
