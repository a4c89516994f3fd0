"""The public functions, one file a job. `kernelscope` exports them."""
