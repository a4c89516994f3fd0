"""The main job: record a program, search for speed-ups, and prove the gain."""
