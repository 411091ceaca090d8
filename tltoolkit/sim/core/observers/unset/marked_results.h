// Marked values that have been stored in global memory.
//
// Each is a finding when the launch ends, unless it has been overwritten. One that another cluster has read is in
// doubt: partial sums are handed over like that, junk from beyond a matrix's edge included. The reader gets the mark,
// and is judged in turn.
#pragma once

#include <map>

#include "../cells.h"
#include "marks.h"

namespace tlt {

class MarkedResults {
  public:
    struct Store {
        int pc;
        Origin origin;
        int thread;
        u64 cluster;
    };

    bool empty() const { return stores_.empty(); }

    void add(u64 address, const Store& store) {
        const auto [place, is_new] = numbers_.try_emplace({store.pc, store.origin, store.cluster}, stores_.size() + 1);
        if (is_new) {
            stores_.push_back(store);
        }
        cells_.at(address, 1)[0] = 2 * place->second;
    }

    void overwrite(u64 address, u32 size) {
        each_cell(address, size, [](u32& cell, u32 /*at*/, u32 /*bytes*/) { cell = 0; });
    }

    // Calls `visit(byte, origin)` for each that is marked.
    template <typename Visit> void read(u64 address, u32 size, u64 cluster, Visit visit) {
        each_cell(address, size, [&](u32& cell, u32 at, u32 bytes) {
            const Store& store = stores_[cell / 2 - 1];
            cell |= store.cluster != cluster ? kIsTakenOver : 0;
            for (u32 byte = at; byte < at + bytes; ++byte) {
                visit(byte, store.origin);
            }
        });
    }

    // Calls `visit(store, is_taken_over)` for each whose value is still there.
    template <typename Visit> void each_remaining(Visit visit) {
        std::vector<bool> remains(2 * stores_.size() + 2);
        cells_.each_segment([&](std::span<const u32> cells) {
            for (const u32 cell : cells) {
                remains[cell] = true;
            }
        });
        for (u32 cell = 2; cell < remains.size(); ++cell) {
            if (remains[cell]) {
                visit(stores_[cell / 2 - 1], (cell & kIsTakenOver) != 0);
            }
        }
    }

  private:
    static constexpr u32 kIsTakenOver = 1;

    template <typename Visit> void each_cell(u64 address, u32 size, Visit visit) {
        for (u32 done = 0; done < size;) {
            const auto part = static_cast<u32>(
                std::min<u64>(size - done, Cells::kSegmentBytes - (address + done) % Cells::kSegmentBytes));
            const std::span<u32> cells =
                cells_.has(address + done) ? cells_.at(address + done, part) : std::span<u32>();
            for (u32 at = 0; at < cells.size(); ++at) {
                if (cells[at] != 0) {
                    visit(cells[at], done + at * cells_.cell_bytes(), cells_.cell_bytes());
                }
            }
            done += part;
        }
    }

    Cells cells_; // twice the number of a store, counted from 1, and the flag
    std::vector<Store> stores_;
    std::map<std::tuple<int, Origin, u64>, u32> numbers_;
};

} // namespace tlt
