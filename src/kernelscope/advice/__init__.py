"""What a capture's parts say together: the trail from a kernel to its GEMMs and code, and what to do."""
