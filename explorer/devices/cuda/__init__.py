"""A CUDA GPU as a device. Only `availability`, `nvml` and `compiler` can be imported without CuPy."""
