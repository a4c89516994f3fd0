"""NVIDIA's instruction encodings: the spec, the codec that works from it, and its solver."""
