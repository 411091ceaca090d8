// Marks on the bits of registers that come from memory which nothing has written, or from a lane that is absent.
#pragma once

#include <utility>

#include "../../cluster.h"

namespace tlt {

// Where a marked value comes from: the instruction's number plus one, above these two flags. Zero is no mark.
using Origin = u32;
constexpr Origin kComputed = 1; // it is more than a copy
constexpr Origin kAbsent = 2;   // the instruction is a shuffle

inline Origin origin_at(int pc) { return static_cast<Origin>(pc + 1) << 2; }
inline int pc_of(Origin origin) { return static_cast<int>(origin >> 2) - 1; }

// Of one row in one warp. A lane's origin is zero where its bits are.
struct Mark {
    PerLane<u32> bits{};
    PerLane<Origin> origins{};

    Lanes lanes() const {
        return lanes_where([&](int lane) { return bits[lane] != 0; });
    }

    void add(const Mark& other) {
        for (int lane = 0; lane < kWarp; ++lane) {
            bits[lane] |= other.bits[lane];
            origins[lane] = std::max(origins[lane], other.origins[lane]);
        }
    }
};

class Marks {
  public:
    explicit Marks(const Launch& launch) : rows_(launch.config.own_rows), warps_(launch.warps) {}

    void reset() {
        marks_.resize(rows_ * warps_);
        is_marked_.assign(rows_ * warps_, 0);
    }

    bool has(s32 row, int warp) const { return row % (1 << kBankBits) == 0 && is_marked_[place(row, warp)] != 0; }
    bool has(Words rows, int warp) const {
        return std::ranges::any_of(rows, [&](s32 row) { return has(row, warp); });
    }
    const Mark& of(s32 row, int warp) const { return has(row, warp) ? marks_[place(row, warp)] : none_; }

    Mark of(Words rows, int warp) const {
        Mark all;
        for (const s32 row : rows) {
            all.add(of(row, warp));
        }
        return all;
    }

    // Only marked bits keep their origin, with `flags` added.
    void set(s32 row, Warp warp, const PerLane<u32>& bits, const PerLane<Origin>& origins, Origin flags = 0) {
        Mark mark = of(row, warp.number);
        blend(mark.bits.data(), warp.lanes, bits);
        blend(mark.origins.data(), warp.lanes,
              per_lane<Origin>([&](int lane) { return bits[lane] != 0 ? origins[lane] | flags : 0; }));
        marks_[place(row, warp.number)] = mark;
        is_marked_[place(row, warp.number)] = mark.lanes() != 0 ? 1 : 0;
    }

    void add(s32 row, int warp, int lane, u32 bits, Origin origin) {
        Mark& mark = marks_[place(row, warp)];
        if (std::exchange(is_marked_[place(row, warp)], 1) == 0) {
            mark = {};
        }
        mark.bits[lane] |= bits;
        mark.origins[lane] = std::max(mark.origins[lane], origin);
    }

    // All `bits` of the rows, in the lanes that `cause` has marked.
    void spread(Words rows, Warp warp, const Mark& cause, u32 bits = ~0U) {
        const auto where = per_lane<u32>([&](int lane) { return cause.bits[lane] != 0 ? bits : 0; });
        for (const s32 row : rows) {
            set(row, warp, where, cause.origins, kComputed);
        }
    }

    void clear(Words rows, Warp warp) {
        for (const s32 row : rows) {
            if (has(row, warp.number)) {
                set(row, warp, none_.bits, none_.origins);
            }
        }
    }

  private:
    size_t place(s32 row, int warp) const { return (row >> kBankBits) * warps_ + warp; }

    size_t rows_;
    size_t warps_;
    std::vector<Mark> marks_;
    std::vector<u8> is_marked_;
    Mark none_;
};

} // namespace tlt
