"""A function's way from TIR to SASS: the record, the process that takes it, and its page. None of it needs TVM."""
