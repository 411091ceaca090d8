"""A stand-in for CUDA's driver and runtime libraries, under the host code of TVM and TileLang."""
