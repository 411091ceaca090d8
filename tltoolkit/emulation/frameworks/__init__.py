"""One module for each compiler. Its `serve` gets the framework just after the program has imported it."""
