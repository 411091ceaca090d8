"""Rewrites of a Relax graph, which give each matmul a function of its own and nothing to copy."""
