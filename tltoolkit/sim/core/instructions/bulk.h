// What bulk copies and TMA share. The bytes pass through `Launch::tile`, in chunks that lie at `Launch::offsets` from
// the copy's address in shared memory.
#pragma once

#include "../cluster.h"
#include "updates.h"

namespace tlt {

class BulkCopy {
  public:
    BulkCopy(Cluster& cluster, const Operation& operation, int thread)
        : cluster_(cluster), pc_(operation.pc), thread_(thread) {
        cluster.trace(&Observer::begins_copy);
    }

    // Comes first, for a copy into `space` of shared memory. Rows: the mbarrier's address, and the mask of the blocks.
    void deliver_by(Words rows, Space space, bool is_multicast, bool is_from_shared);

    void read_shared(u64 address, u32 alignment);
    void write_shared(u64 address, u32 alignment);

    // `position` is in the tile.
    void read_global(u64 address, size_t position, u32 size);
    void write_global(u64 address, size_t position, u32 size, const Reduction& reduction);
    void read_map(u64 address, u32 size);

  private:
    // The space of a copy's destination in shared memory, and the mbarrier that it signals.
    struct Delivery {
        Space space;
        u64 mbarrier;
        bool is_multicast;
        u32 blocks;
        bool is_from_shared;
    };

    u64 in_block(u64 address, u64 rank) const;
    void transfer(Request request, u64 address);
    void deliver(u64 address, u32 alignment, const Delivery& delivery);

    Cluster& cluster_;
    int pc_;
    int thread_;
    Delivery delivery_{};
    Request reading_{pc_, Use::read, Space::global, 0, kChunkBytes, Unit::bulk};
};

} // namespace tlt
