"""Predicts which kernel wins a shape, from the winners of nearby shapes and from an estimate of its time."""
