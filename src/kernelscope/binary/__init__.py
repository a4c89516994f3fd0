"""GPU code on disk: containers, kernels and their assembly."""
