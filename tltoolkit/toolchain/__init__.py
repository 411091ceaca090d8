"""NVIDIA's compilers, taken from their pip wheels so that no CUDA toolkit is needed."""
