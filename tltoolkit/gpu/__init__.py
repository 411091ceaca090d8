"""Real GPUs, with no TVM. Calling a kernel needs only the driver; validating and timing result folders need CuPy."""

INSTALL_EXTRA = 'in a clone of tltoolkit, run: pip install ".[cuda12]", or ".[cuda13]" with a driver for CUDA 13'
