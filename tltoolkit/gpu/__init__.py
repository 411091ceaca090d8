"""Launch, validate and time result folders on a GPU. Needs CuPy and no TVM."""

INSTALL_EXTRA = 'in a clone of tltoolkit, run: pip install ".[cuda12]", or ".[cuda13]" with a driver for CUDA 13'
