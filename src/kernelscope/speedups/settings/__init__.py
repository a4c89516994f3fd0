"""Settings: the edits that an expert would make to a program, tried and checked without editing it."""
