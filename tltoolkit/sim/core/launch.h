// What the clusters of one launch share.
#pragma once

#include "events.h"
#include "global_memory.h"
#include "program.h"
#include "storage.h"

namespace tlt {

struct LaunchRecords;

struct Launch {
    explicit Launch(const tlt_launch& given)
        : config(given), program(given), global(given), block_warps(static_cast<int>(given.block_warps)),
          blocks(static_cast<int>(given.cluster_blocks)), warps(block_warps * blocks), threads(warps * kWarp) {}

    int block_of(int thread) const { return blocks == 1 ? 0 : thread / kWarp / block_warps; }
    size_t shared_bytes() const { return config.block_shared_bytes * blocks; }
    int block_at(u32 shared_offset) const { return static_cast<int>(shared_offset / config.block_shared_bytes); }
    ThreadSet in_block(const ThreadSet& those, int block) const {
        return those.within(block * block_warps, block_warps);
    }

    const tlt_launch config;
    const Program program;
    GlobalMemory global;
    Events events;

    // Of one cluster, with the padding.
    const int block_warps;
    const int blocks;
    const int warps;
    const int threads;

    // The instructions that have run. One that many threads ran together counts once.
    u64 steps = 0;
    u64 waiting_steps = 0;  // those that a cluster spent waiting for others count apart
    u64 timer_readings = 0; // the most that any cluster has made
    // The steps of single warps, with more for accesses and products, so that it is roughly in proportion to the time.
    u64 work = 0;

    // What the observers keep from one cluster to the next.
    std::shared_ptr<LaunchRecords> records;

    // An event needs an answer from the caller before the next instruction.
    bool wants_pause = false;

    // Room for one instruction's work.
    std::vector<u8> tile;
    std::vector<u32> offsets;
    std::array<Aligned<double>, 4> matrices;
};

} // namespace tlt
