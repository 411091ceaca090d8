"""Launch, validate and time result folders on a GPU. Needs CuPy and no TVM."""
