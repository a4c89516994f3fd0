"""The command line: one file a command, which parses, calls `api` and prints."""
