"""The layers that `gpu_layers.py` times: `cases` lists them, `building` needs TVM, and `timing` a GPU."""
