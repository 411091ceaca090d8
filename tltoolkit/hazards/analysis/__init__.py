"""The abstract interpreter under the static rules. `docs/analysis.md` follows it through one small kernel.

In the order of the work:

1. `slicing` picks the instructions that matter, by the roles that `events` gives them.
2. `blocks` chooses the shapes of block to try, by `block_clues`. If one shows a fault, `plausibility` finds others.
3. `unrolling` walks the kernel with all the threads of a block at once, and builds the graph of `graph`. On the way
   `registers` and `arithmetic` compute the `values` of registers, `cases` keeps those that are one of a few, `loops`
   finds a loop's last iterations, and `describing` makes the events, each with its `footprints` in shared memory.
4. `dataflow` leads a rule through that graph, and carries what the rule has marked as `outstanding` along each path.

`threads`, `conditions`, `integers` and `groups` hold small definitions that the others share.
"""
