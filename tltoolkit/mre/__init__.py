"""The runner: build GEMMs as minimal reproducible examples, check them and record the evidence."""
