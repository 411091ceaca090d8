// The rows of a cluster.
#pragma once

#include "program.h"
#include "storage.h"

namespace tlt {

// The two low bits of a row's number say where it lies, and the rest is its place there.
enum class Bank : u8 { own, constant, preset };
constexpr int kBankBits = 2;
constexpr s32 kZeroRow = static_cast<s32>(Bank::constant);

// A warp's addresses, word by word.
struct alignas(64) Addresses {
    PerLane<u32> low;
    PerLane<u32> high;

    u64 operator[](int lane) const { return u64{high[lane]} << 32 | low[lane]; }
};

// An address takes three rows: its low and high words, and a signed offset.
constexpr int kAddressRows = 3;

class Registers {
  public:
    // These follow the program's own rows. An observer may run an operation on them.
    static constexpr int kSpareRows = 6;

    // A constant has one warp's words, which serve all.
    struct Row {
        const u32* words;
        int warp_pitch;

        const u32* of(int warp) const { return words + static_cast<ptrdiff_t>(warp) * warp_pitch; }
        u32 operator[](int thread) const { return of(thread / kWarp)[thread % kWarp]; }
        bool is_uniform() const {
            return warp_pitch == 0 && lanes_where([&](int lane) { return words[lane] != words[0]; }) == 0;
        }
    };

    Registers(const tlt_launch& launch, int threads) : threads_(threads), initial_(words_of(launch.initial)) {
        constexpr size_t kSkew = 16; // keeps the rows of 1024 threads from sharing cache sets
        own_.resize((launch.own_rows + kSpareRows) * (threads + kSkew));
        banks_ = {{{own_.data(), threads + kSkew, kWarp},
                   {reinterpret_cast<const u32*>(launch.constants.data), kWarp, 0},
                   {reinterpret_cast<const u32*>(launch.presets.data), static_cast<size_t>(threads), kWarp}}};
    }

    void reset() {
        for (size_t at = 0; at < initial_.size(); at += 2) {
            std::fill_n(target(initial_[at]), threads_, initial_[at + 1]);
        }
    }

    Row operator[](s32 row) const {
        const Layout& bank = banks_[row % (1 << kBankBits)];
        return {bank.words + (row >> kBankBits) * bank.row_pitch, bank.warp_pitch};
    }

    // Only a cluster's own rows can be written.
    u32* target(s32 row, int warp = 0) {
        return own_.data() + (row >> kBankBits) * banks_[0].row_pitch + static_cast<ptrdiff_t>(warp) * kWarp;
    }

    [[gnu::always_inline]] void write(s32 row, Warp warp, const PerLane<u32>& values) {
        blend(target(row, warp.number), warp.lanes, values);
    }

    void fill(s32 row, const ThreadSet& threads, u32 value) {
        for (const Warp warp : threads) {
            write(row, warp, per_lane<u32>([&](int) { return value; }));
        }
    }

    // Those of `threads` for which the row is not zero.
    ThreadSet where(s32 row, const ThreadSet& threads) const {
        ThreadSet chosen(threads);
        for (const auto [warp, lanes] : threads) {
            const u32* flags = (*this)[row].of(warp);
            chosen[warp] = lanes & lanes_where([&](int lane) { return flags[lane] != 0; });
        }
        return chosen;
    }

    // An address with no high word of its own is in a 32-bit register, and wraps at 32 bits.
    Addresses addresses(Words rows, int warp) const {
        const u32* low = (*this)[rows[0]].of(warp);
        const u32* high = (*this)[rows[1]].of(warp);
        const u32 offset = (*this)[rows[2]][0];
        const u32 carries = rows[1] == kZeroRow ? 0 : ~0U;
        const auto sign = static_cast<u32>(static_cast<s32>(offset) >> 31);
        Addresses sums;
        for (int lane = 0; lane < kWarp; ++lane) {
            sums.low[lane] = low[lane] + offset;
            sums.high[lane] = (high[lane] + sign + (sums.low[lane] < offset ? 1 : 0)) & carries;
        }
        return sums;
    }

    u64 address(Words rows, int thread) const { return addresses(rows, thread / kWarp)[thread % kWarp]; }

  private:
    struct Layout {
        const u32* words;
        size_t row_pitch;
        int warp_pitch;
    };

    int threads_;
    Words initial_;
    Aligned<u32> own_;
    std::array<Layout, 3> banks_;
};

} // namespace tlt
