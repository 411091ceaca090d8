"""The GEMM kernels, and apart from them the choice of their tiles."""
