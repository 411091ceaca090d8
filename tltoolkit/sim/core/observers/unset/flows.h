// How marks pass through each operation.
#pragma once

#include "marks.h"

namespace tlt {

enum class Flow : u8 {
    // From registers to registers
    mixes,    // any marked bit marks the whole result
    tests,    // or the one bit of a predicate
    adds,     // a marked bit marks those above it
    scales,   // the same for an integer product, but for one with zero
    dots,     // and for the products of four bytes
    differs,  // a test for equality, which bits without a mark may decide
    counts,   // the leading zeros, which end at a one above the marks
    moves,    // the marks move as the bits do
    selects,  // the value that is not chosen does not count
    combines, // bit by bit, where the other bits leave the result open
    widens,   // only the bits of the narrow number count
    // The observer does the rest when it is told what has happened.
    loads,
    stores,
    updates,
    meets,
    multiplies,
    // Every source decides what the kernel does.
    branches,
    steers,
    ignores,
};

struct Passage {
    Flow flow = Flow::mixes;
    // For `moves`, how many values move, each as wide as the result. For `combines`, the truth table, or zero if that
    // is an operand. For `widens`, the bits. For `scales`, the rows of a factor. For `steers`, how many of the first
    // rows are results.
    u32 detail = 0;
};

const Passage& passage_of(const Operation& operation);

// For the flows from registers to registers.
void pass_marks(Cluster& cluster, Marks& marks, const Operation& operation, Warp warp);
void pass_marks(const Program& program, Marks& marks, const Exchange& exchange);

} // namespace tlt
