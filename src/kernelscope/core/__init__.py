"""The nouns and the plumbing that every other package shares."""
