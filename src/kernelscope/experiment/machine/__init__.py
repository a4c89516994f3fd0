"""The machine under an experiment: its lasting facts, and its state during a run."""
