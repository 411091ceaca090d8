// What bulk copies and TMA share. The bytes pass through `Launch::tile`, in chunks that lie at `Launch::offsets` from
// the copy's address in shared memory.
#pragma once

#include "../cluster.h"
#include "updates.h"

namespace tlt {

class BulkCopy {
  public:
    BulkCopy(Cluster& cluster, const Operation& operation, int thread)
        : cluster_(cluster), pc_(operation.pc), thread_(thread) {}

    // The space of a copy's destination in shared memory, and the mbarrier that it signals.
    struct Delivery {
        Space space;
        u64 mbarrier;
        bool is_multicast;
        u32 blocks;
        bool is_from_shared;
    };

    // Rows: the mbarrier's address, and the mask of the blocks.
    Delivery delivery(Words rows, Space space, bool is_multicast, bool is_from_shared) const;

    void read_shared(u64 address, u32 alignment);
    void write_shared(u64 address, u32 alignment, const Delivery& delivery);

    void read_global(u64 address, u8* bytes, u32 size);
    void write_global(u64 address, const u8* bytes, u32 size, const Reduction& reduction);

  private:
    void transfer(Request request, u64 address);
    void deliver(u64 address, u32 alignment, const Delivery& delivery);

    Cluster& cluster_;
    int pc_;
    int thread_;
};

} // namespace tlt
