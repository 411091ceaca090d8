// What the race detector remembers of shared memory, chunk by chunk.
#pragma once

#include "clocks.h"

namespace tlt {

// The last write to some bytes. A time of zero means that there has been none.
struct Stamp {
    Time time;
    Agent agent;
    int pc;
};

// The threads of one instruction write at once, so each must also be held against what the first of them replaced.
struct Cell {
    Stamp last;
    Stamp replaced;
};

// One bit for each byte of a chunk.
using ByteMask = u16;

// Accesses by some lanes of one warp, at one time, to the same bytes of a chunk.
struct Record {
    Time time;
    int pc;
    Lanes lanes;
    u16 warp;
    ByteMask bytes;
    Kind kind;
};

class Records {
  public:
    using Handle = u32; // zero until the chunk has a list

    void reset() { used_ = 1; }
    std::vector<Record>& operator[](Handle handle) { return lists_[handle]; }

    void add(Handle& handle, const Record& record) {
        if (handle == 0) {
            handle = used_++;
            lists_.resize(std::max<size_t>(lists_.size(), used_));
            lists_[handle].clear();
        }
        std::vector<Record>& list = lists_[handle];
        if (!list.empty() && list.back().time == record.time && key(list.back()) == key(record)) {
            list.back().lanes |= record.lanes;
            return;
        }
        if (list.size() == list.capacity() && list.size() >= kWorthCondensing) {
            condense(list);
        }
        list.push_back(record);
    }

    // Equal for records that differ only in their time and their lanes.
    static u64 key(const Record& record) {
        return u64{record.warp} << 48 | u64{record.bytes} << 32 | u64{static_cast<u8>(record.kind)} << 24 | record.pc;
    }

  private:
    static constexpr size_t kWorthCondensing = 64;

    // Keeps only the last time at which each lane reached the same bytes by the same instruction.
    static void condense(std::vector<Record>& list) {
        std::ranges::sort(list, {}, [](const Record& record) { return std::pair(key(record), ~record.time); });
        Lanes covered = 0;
        for (size_t at = 0; at < list.size(); ++at) {
            covered = at > 0 && key(list[at - 1]) == key(list[at]) ? covered | list[at - 1].lanes : 0;
            list[at].lanes &= ~covered;
        }
        std::erase_if(list, [](const Record& record) { return record.lanes == 0; });
        list.reserve(2 * list.size());
    }

    std::vector<std::vector<Record>> lists_{1};
    Handle used_ = 1;
};

// A chunk is one cell until a part of it is written. Then its cells are as small as the kernel's smallest access.
class Shadow {
  public:
    struct Chunk {
        Cell whole;
        bool is_split;
        Records::Handle reads; // since the last write
        Records::Handle twins; // earlier writers of the value that is there
    };

    Shadow(size_t bytes, u32 cell_bytes)
        : cell_shift_(std::countr_zero(cell_bytes)), chunks_(bytes / kChunkBytes, {}),
          settled_(bytes / kChunkBytes + kWarp, 0),
          cells_(std::make_unique_for_overwrite<Cell[]>(bytes >> cell_shift_)) {}

    void reset() {
        chunks_.reset();
        settled_.reset();
        records.reset();
    }

    void prepare(const Access& access) {
        const u32 last = (access.highest + access.request.size - 1) / kChunkBytes;
        chunks_.prepare(access.lowest / kChunkBytes, last);
        settled_.prepare(access.lowest / kChunkBytes, last + kWarp); // it is read a vector at a time
    }

    Chunk& chunk(u32 offset) { return chunks_[offset / kChunkBytes]; }

    // A mark of the readers for whom all the writes to the chunk were last found to be ordered, or zero.
    u32& settled(u32 offset) { return settled_[offset / kChunkBytes]; }

    // Whether all chunks from one offset to another have the mark. Of a long stretch it does not know.
    bool are_all_settled(u32 lowest, u32 highest, u32 mark) {
        const u32* marks = &settled(lowest);
        const u32 count = highest / kChunkBytes - lowest / kChunkBytes + 1;
        if (marks[0] != mark || count > 4 * kWarp) {
            return false;
        }
        for (u32 first = 1; first < count; first += kWarp) {
            const Lanes others = lanes_where([&](int at) { return marks[first + at] != mark; });
            if ((others & first_lanes(static_cast<int>(count - first))) != 0) {
                return false;
            }
        }
        return true;
    }

    // Of `size` bytes within one chunk.
    std::span<Cell> cells(u32 offset, u32 size) {
        Chunk& its = chunk(offset);
        return its.is_split ? std::span(&cells_[offset >> cell_shift_], std::max(size >> cell_shift_, 1U))
                            : std::span(&its.whole, 1);
    }

    [[gnu::always_inline]] void write(u32 offset, u32 size, const Stamp& stamp) {
        Chunk& its = chunk(offset);
        const bool is_part = size < kChunkBytes;
        if (is_part && !its.is_split) {
            std::fill_n(&cells_[offset / kChunkBytes * kChunkBytes >> cell_shift_], kChunkBytes >> cell_shift_,
                        its.whole);
        }
        if (its.is_split && !is_part) {
            its.whole = cells(offset, size).front();
        }
        its.is_split = is_part;
        for (Cell& cell : cells(offset, size)) {
            cell = {stamp, cell.last.time == stamp.time ? cell.replaced : cell.last};
        }
        settled(offset) = 0;
    }

    u32 cell_bytes() const { return 1U << cell_shift_; }
    static ByteMask bytes_of(u32 offset, u32 size) { return ((1U << size) - 1) << offset % kChunkBytes; }

    Records records;

  private:
    static constexpr size_t kPageChunks = 64;

    int cell_shift_;
    Paged<Chunk, kPageChunks> chunks_;
    Paged<u32, kPageChunks> settled_;
    std::unique_ptr<Cell[]> cells_;
};

} // namespace tlt
