"""Code generation: the Python, C and CUDA source that does a result's job."""
