// One warp's access to memory.
#pragma once

#include <algorithm>

#include "enumerations.h"

namespace tlt {

// ldmatrix, wgmma and bulk copies address shared memory in chunks of this size.
constexpr u32 kChunkBytes = 16;

enum class Use : u8 { read, write, update };

// What makes an access for a thread: the thread itself, or a unit that works in the background.
enum class Unit : u8 { thread, copy, bulk, wgmma, mbarrier };

using LaneMap = PerLane<u8>;
inline constexpr LaneMap kOwnLanes = per_lane<u8>([](int lane) { return lane; });

// What an instruction asks of memory.
struct Request {
    int pc;
    Use use;
    Space space;
    u32 size;
    u32 alignment;
    Unit unit = Unit::thread;
    int mbarrier = 0;                    // its number, if that is the unit
    const LaneMap* lane_of = &kOwnLanes; // for whom each item is
};

// Up to 32 items of one size, which all lie in one array or buffer.
struct Access {
    explicit Access(const Request& asked, int in_warp = 0) : request(asked), warp(in_warp) {}

    int thread(int item) const { return warp * kWarp + (*request.lane_of)[item]; }
    u8* at(int item) const { return base + offsets[item]; }

    void set_offsets(const PerLane<u32>& given) {
        const u32 size = request.size;
        offsets = given;
        is_dense = lanes_where([&](int item) { return given[item] != given[0] + item * size; }) == 0;
        lowest = given[0];
        highest = given[is_dense ? kWarp - 1 : 0];
        if (!is_dense && lanes_where([&](int item) { return given[item] != given[0]; }) != 0) {
            u32 least = lowest;
            u32 most = lowest;
            for (const u32 offset : given) {
                least = std::min(least, offset);
                most = std::max(most, offset);
            }
            lowest = least;
            highest = most;
        }
    }

    const Request& request;
    int warp;
    Lanes items = 0;
    Lanes changed = 0;            // the items of a write that did not find their bytes there already
    Space space = Space::generic; // where they turned out to be; all shared memory is `shared`
    u8* base = nullptr;           // for shared memory, the start of the cluster's
    u64 address = 0;              // in global memory, where the kernel sees `base`
    const u8* buffer = nullptr;   // where the items lie side by side on their way; null for an atomic
    u32 lowest = 0;               // of the offsets
    u32 highest = 0;
    bool is_dense = false;            // the offsets of all 32 follow each other
    alignas(64) PerLane<u32> offsets; // an absent item has that of a present one
};

// Bytes of global memory that a unit, or an instruction for tensor maps, reaches for one thread.
struct Stretch {
    Request request;
    int thread;
    u64 address;
    bool changes = true; // for a write: it did not find these bytes there already
    s64 position = -1;   // of the bytes within a copy; negative for those of a tensor map
};

} // namespace tlt
