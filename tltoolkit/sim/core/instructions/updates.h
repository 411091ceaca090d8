// What atomics and bulk reductions do to memory.
#pragma once

#include "../enumerations.h"

namespace tlt {

struct Reduction {
    Update update;
    Element element;
    bool flushes = false; // subnormal f32

    // Combines each element of `size` bytes at `memory` with the one at `operand`. A compare-and-swap stores `swapped`.
    void apply(u8* memory, const u8* operand, size_t size, const u8* swapped = nullptr) const;
};

} // namespace tlt
