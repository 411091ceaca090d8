// The host's memory that a launch may reach.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <unordered_map>
#include <vector>

#include "interface.h"
#include "lanes.h"

namespace tlt {

class GlobalMemory {
  public:
    explicit GlobalMemory(const tlt_launch& launch)
        : readable_(launch.readable.data, launch.readable.count),
          writable_(launch.writable.data, launch.writable.count), can_undo_(launch.can_undo != 0) {}

    // The region that holds the byte at `address`, or one of no size.
    tlt_region find(u64 address, bool writes) const {
        const auto regions = writes ? writable_ : readable_;
        const auto after = std::ranges::upper_bound(regions, address, {}, &tlt_region::address);
        return after != regions.begin() && address - after[-1].address < after[-1].size ? after[-1] : tlt_region{};
    }

    bool can_undo() const { return can_undo_; }

    // Keeps a copy of the pages that are about to be written for the first time.
    void save(u64 address, u64 size) {
        const tlt_region region = find(address, true);
        const u64 start = address - region.address;
        for (u64 page = start / kPageBytes * kPageBytes; page < start + size; page += kPageBytes) {
            u8* host = region.host + page;
            saved_.try_emplace(host, host, host + std::min(kPageBytes, region.size - page));
        }
    }

    void undo() {
        for (const auto& [host, bytes] : saved_) {
            std::memcpy(host, bytes.data(), bytes.size());
        }
    }

    // Counts the writes that changed something, which is what a waiting block can hope for.
    u64 changes = 0;

  private:
    static constexpr u64 kPageBytes = 4096;

    std::span<const tlt_region> readable_;
    std::span<const tlt_region> writable_;
    bool can_undo_;
    std::unordered_map<u8*, std::vector<u8>> saved_;
};

} // namespace tlt
