"""Hardware facts, each stated once. ptxas and a real GPU are the independent checks on them."""
