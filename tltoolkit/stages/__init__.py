"""One literate module per lowering stage. Run one with `python -m tltoolkit.stages.NAME` to see it at work."""
