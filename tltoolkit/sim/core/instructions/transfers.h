// Move a warp's items between memory and a buffer in which they lie side by side, and tell the observers.
#pragma once

#include <cstring>

#include "../cluster.h"

namespace tlt {

constexpr u32 kWidestItem = 32;

// Calls `visit(std::integral_constant)` with a size from 1 to 32 bytes, so that each copy is a single move.
template <typename Visit> [[gnu::always_inline]] inline void with_size(u32 size, const Visit& visit) {
    switch (size) {
    case 1:
        return visit(std::integral_constant<u32, 1>{});
    case 2:
        return visit(std::integral_constant<u32, 2>{});
    case 4:
        return visit(std::integral_constant<u32, 4>{});
    case 8:
        return visit(std::integral_constant<u32, 8>{});
    case 16:
        return visit(std::integral_constant<u32, 16>{});
    case kWidestItem:
        return visit(std::integral_constant<u32, kWidestItem>{});
    default:
        throw std::logic_error("an access has no size that the core knows");
    }
}

// The items of a warp, side by side.
struct alignas(64) Items {
    std::array<u8, size_t{kWarp} * kWidestItem> bytes;

    // An item takes one row for every four bytes, or the low end of one row.
    void from_rows(const Registers& registers, Words rows, int warp, u32 size);
    void to_rows(Registers& registers, Words rows, Warp warp, u32 size) const;
};

// These take an access that is located.
void read_items(Cluster& cluster, Access& access, u8* buffer);
void write_items(Cluster& cluster, Access& access, const u8* buffer);

void load_items(Cluster& cluster, const Request& request, Warp items, const Addresses& addresses, u8* buffer);
void store_items(Cluster& cluster, const Request& request, Warp items, const Addresses& addresses, const u8* buffer);

// For a unit that works for one thread: chunks at `offsets` in the cluster's shared memory, all known to be inside.
void transfer_chunks(Cluster& cluster, Request request, int thread, std::span<const u32> offsets, u8* buffer);

} // namespace tlt
