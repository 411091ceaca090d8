"""The kernels on which `--profile` is held against Nsight Compute.

Each is a dictionary of its `name`, `ptx`, `entry` and `launches`. An argument of a launch has a `dtype`, and then the
`value` of a scalar, the `values` of an array, or the `shape` of an array of zeros.
"""
