"""The executor as the GPU of someone else's program. `docs/executor.md` says how the parts fit.

`supervisor` runs in our process. The rest runs in the program's, where only NumPy may be installed.
"""
