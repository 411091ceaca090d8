// How TMA and wgmma spread rows over the banks of shared memory.
#pragma once

#include "../access.h"

namespace tlt {

// The hardware swizzles by address bits, so a pattern starts at a multiple of eight of its rows.
// `width` is 32, 64 or 128 bytes, or 0 for no swizzle.
inline u32 swizzled(u32 address, u32 width) {
    const u32 chunk_bits = std::max(width, kChunkBytes) - kChunkBytes;
    return address ^ (address >> 3 & chunk_bits);
}

} // namespace tlt
