// The host's memory that a launch may reach.
#pragma once

#include <algorithm>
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
          writable_(launch.writable.data, launch.writable.count), unset_(launch.unset.data, launch.unset.count),
          touched_(launch.touched.data, launch.touched.count), can_undo_(launch.can_undo != 0) {}

    // The region that holds the byte at `address`, or one of no size.
    tlt_region find(u64 address, bool writes) const { return find_in(writes ? writable_ : readable_, address); }

    // The same for an aligned word, of which one byte is enough. The region is widened to whole words.
    tlt_region find_words(u64 address, bool writes) const {
        const tlt_region region = find_any(address, kWordBytes, writes);
        const u64 before = region.address % kWordBytes;
        const u64 size = (before + region.size + kWordBytes - 1) / kWordBytes * kWordBytes;
        return {region.address - before, size, region.host - before};
    }

    // The marks of the unset bits at `address`, or null if its buffer has none.
    u8* marks_at(u64 address) const {
        const tlt_region region = find_in(unset_, address);
        return region.size == 0 ? nullptr : region.host + (address - region.address);
    }

    bool can_undo() const { return can_undo_; }

    // Keeps a copy of the pages that are about to be written for the first time.
    void save(u64 address, u64 size) {
        if (address >= last_saved_.first && address + size <= last_saved_.second) {
            return;
        }
        const tlt_region region = find_any(address, size, true);
        const u64 page = address / kPageBytes * kPageBytes;
        last_saved_ = {std::max(page, region.address), std::min(page + kPageBytes, region.address + region.size)};
        save_in(region, address, size);
        if (const tlt_region marks = find_in(unset_, address); marks.size != 0) {
            save_in(marks, address, size);
        }
    }

    void undo() {
        for (auto& [host, bytes] : saved_) {
            std::swap_ranges(bytes.begin(), bytes.end(), host);
        }
    }

    void touch(u64 address, u64 size) {
        if (const tlt_region region = find_in(touched_, address); region.size != 0 && size != 0) {
            const u64 offset = address - region.address;
            const u64 last = std::min(offset + size, region.size) - 1;
            std::fill(region.host + offset / kTouchedBytes, region.host + last / kTouchedBytes + 1, 1);
        }
    }

    // Counts the writes that changed something, which is what a waiting block can hope for.
    u64 changes = 0;

  private:
    static constexpr u64 kPageBytes = 4096;
    static constexpr u64 kTouchedBytes = 1024;
    static constexpr u64 kWordBytes = 4;

    tlt_region find_any(u64 address, u64 size, bool writes) const {
        const tlt_region region = find(address, writes);
        return region.size != 0 ? region : find(address + size - 1, writes);
    }

    static tlt_region find_in(std::span<const tlt_region> regions, u64 address) {
        const auto after = std::ranges::upper_bound(regions, address, {}, &tlt_region::address);
        return after != regions.begin() && address - after[-1].address < after[-1].size ? after[-1] : tlt_region{};
    }

    void save_in(const tlt_region& region, u64 address, u64 size) {
        for (u64 page = address / kPageBytes * kPageBytes; page < address + size; page += kPageBytes) {
            const u64 start = std::max(page, region.address) - region.address;
            const u64 stop = std::min(page + kPageBytes - region.address, region.size);
            saved_.try_emplace(region.host + start, region.host + start, region.host + stop);
        }
    }

    std::span<const tlt_region> readable_;
    std::span<const tlt_region> writable_;
    std::span<const tlt_region> unset_;
    std::span<const tlt_region> touched_;
    bool can_undo_;
    std::pair<u64, u64> last_saved_; // from where to where
    std::unordered_map<u8*, std::vector<u8>> saved_;
};

} // namespace tlt
