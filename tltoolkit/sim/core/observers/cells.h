// One word for each cell of global memory that is used. A cell is as small as the smallest access near it.
#pragma once

#include <cstdlib>
#include <memory>
#include <span>
#include <unordered_map>

#include "../access.h"

namespace tlt {

class Cells {
  public:
    static constexpr u64 kSegmentBytes = 1 << 20;

    // Those of some bytes within one segment. They are zero at first, and last until the next call.
    [[gnu::always_inline]] std::span<u32> at(u64 address, u64 size) {
        if (address / kSegmentBytes != last_number_ || ((address | size) & last_mask_) != 0) [[unlikely]] {
            find(address, size);
        }
        return {last_->words.get() + (address % kSegmentBytes >> last_->shift), size >> last_->shift};
    }

    // Of those that were last asked for.
    u64 cell_bytes() const { return last_mask_ + 1; }

    bool has(u64 address) const {
        return address / kSegmentBytes == last_number_ || segments_.contains(address / kSegmentBytes);
    }

    template <typename Visit> void each_segment(Visit visit) {
        for (auto& [number, segment] : segments_) {
            visit(std::span(segment.words.get(), kSegmentBytes >> segment.shift));
        }
    }

  private:
    struct Free {
        // NOLINTNEXTLINE(cppcoreguidelines-owning-memory,cppcoreguidelines-no-malloc)
        void operator()(u32* words) const { std::free(words); }
    };

    struct Segment {
        std::unique_ptr<u32[], Free> words;
        int shift = 0; // from a byte to its cell
    };

    // The system gives `calloc` pages that take no memory until they are written.
    [[gnu::noinline]] void find(u64 address, u64 size) {
        Segment& segment = segments_[address / kSegmentBytes];
        const int shift = std::countr_zero(address | size | kChunkBytes);
        if (!segment.words || shift < segment.shift) {
            // NOLINTNEXTLINE(cppcoreguidelines-no-malloc)
            std::unique_ptr<u32[], Free> words(static_cast<u32*>(std::calloc(kSegmentBytes >> shift, sizeof(u32))));
            if (!words) {
                throw std::bad_alloc();
            }
            for (size_t at = 0; segment.words && at < kSegmentBytes >> segment.shift; ++at) {
                if (segment.words[at] != 0) {
                    std::fill_n(&words[at << (segment.shift - shift)], 1 << (segment.shift - shift), segment.words[at]);
                }
            }
            segment = {std::move(words), shift};
        }
        last_ = &segment;
        last_number_ = address / kSegmentBytes;
        last_mask_ = (u64{1} << segment.shift) - 1;
    }

    std::unordered_map<u64, Segment> segments_;
    Segment* last_ = nullptr;
    u64 last_number_ = ~u64{0};
    u64 last_mask_ = 0;
};

} // namespace tlt
