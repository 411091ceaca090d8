"""Claims, and the docs site that is built from them, from the stage modules and from the evidence."""
