// A mark for each bit of shared, local and freshly allocated global memory that holds no value of the kernel's.
#pragma once

#include <unordered_map>

#include "../../instructions/transfers.h"
#include "../../numbers.h"
#include "marks.h"

namespace tlt {

class MarkedMemory {
  public:
    explicit MarkedMemory(Cluster& cluster)
        : global_(cluster.launch.global), shared_(cluster.launch.shared_bytes(), kAllBits),
          local_(cluster.memory.local_bytes(), kAllBits), pages_(cluster.launch.shared_bytes() / kPageBytes) {}

    void reset() {
        shared_.reset();
        local_.reset();
        std::ranges::fill(pages_, Page::marked);
        if (!origins_.empty()) {
            origins_.clear();
        }
    }

    // The marks that lie at the access's offsets from here, or null for a buffer that has none.
    u8* base_of(const Access& access) {
        const u32 size = access.request.size;
        if (access.space == Space::global) {
            u8* const first = global_.marks_at(access.address + access.lowest);
            return first != nullptr ? first - access.lowest : nullptr;
        }
        if (access.space == Space::shared) {
            shared_.prepare(access.lowest, access.highest + size - 1);
            return shared_.data();
        }
        for (const u32 offset : access.offsets) {
            local_.prepare(offset, offset + size - 1);
        }
        return local_.data();
    }

    // Whether the pages of shared memory that the access spans have no mark at all. Most soon have none.
    bool is_plainly_set(const Access& access) {
        const size_t last = access.highest / kPageBytes;
        for (size_t page = access.lowest / kPageBytes; page <= last; ++page) {
            if (pages_[page] == Page::written && access.request.use == Use::read) {
                pages_[page] = is_marked(&shared_[page * kPageBytes], kPageBytes) ? Page::marked : Page::set;
            }
            if (pages_[page] != Page::set) {
                return false;
            }
        }
        return true;
    }

    // For every write to shared memory that may change marks.
    void note_write(const Access& access) {
        std::fill(&pages_[access.lowest / kPageBytes], &pages_[access.highest / kPageBytes] + 1, Page::written);
    }

    static bool is_marked(const u8* marks, size_t size) {
        u8 all = 0;
        for (size_t at = 0; at < size; ++at) {
            all |= marks[at];
        }
        return all != 0;
    }

    // Of a marked byte that was stored here. Zero for one that was never written.
    Origin origin_of(const u8* mark) const {
        const auto found = origins_.find(mark);
        return found == origins_.end() ? 0 : found->second;
    }

    void store(u8* mark, u8 bits, Origin origin) {
        *mark = bits;
        if (bits != 0) {
            origins_[mark] = origin;
        }
    }

  private:
    static constexpr u8 kAllBits = 0xFF;
    static constexpr size_t kPageBytes = 1024;
    enum class Page : u8 { marked, written, set };

    GlobalMemory& global_;
    Paged<u8, kPageBytes> shared_;
    Paged<u8, kPageBytes> local_;
    std::vector<Page> pages_;
    std::unordered_map<const u8*, Origin> origins_;
};

} // namespace tlt
