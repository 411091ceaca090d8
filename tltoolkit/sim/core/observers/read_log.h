// Reads of shared memory that are not in the shadow yet.
//
// Most reads are followed by a barrier of all threads before their bytes are written again, and that makes them
// harmless. So a warp's read is only logged, and is filed chunk by chunk if a write comes near it first.
#pragma once

#include <functional>

#include "shadow.h"

namespace tlt {

class ReadLog {
  public:
    ReadLog(const Clocks& clocks, Shadow& shadow, size_t bytes)
        : clocks_(clocks), shadow_(shadow), is_logged_(bytes / kPageBytes + 1) {}

    void clear() {
        if (!entries_.empty()) {
            entries_.clear();
            std::ranges::fill(is_logged_, 0);
        }
    }

    // A read that `is_kept` is never forgotten, since it orders the write that it saw.
    void add(const Access& access, Time now, bool is_kept) {
        if (entries_.size() == kMostEntries) {
            file();
        }
        has_only_threads_ = (has_only_threads_ || entries_.empty()) && access.request.unit == Unit::thread && !is_kept;
        entries_.emplace_back(access, now, std::min(now, clocks_.last_release() + 1)).is_kept = is_kept;
        const auto pages = pages_of(access);
        pages.front() = pages.back() = 1;
        if (pages.size() > 2) {
            std::ranges::fill(pages, 1);
        }
    }

    void file() {
        if (entries_.size() < kManyEntries) {
            each_record([&](u32 chunk, const Record& record) { add_to_shadow(chunk, record); });
        } else {
            file_merged();
        }
        clear();
    }

    void file_if_near(const Access& write) {
        if (!entries_.empty() && std::ranges::any_of(pages_of(write), std::identity{})) {
            file();
        }
    }

    // Drops the reads that are ordered before whatever any thread does next. `known` is what all threads know.
    void forget(const Vector& known) {
        const auto is_known = [&](const Entry& entry) {
            if (entry.is_kept) {
                return false;
            }
            const Time* times = &known[clocks_.agent(entry.kind, entry.warp * kWarp)];
            if (entry.kind == Kind::wgmma) {
                return *times >= entry.time;
            }
            const Lanes unknown = lanes_where([&](int lane) { return times[lane] < entry.time; });
            return unknown == 0 ||
                   (entry.items & lanes_where([&](int item) { return unknown >> entry.lane_of[item] & 1; })) == 0;
        };
        // Usually every thread has been at the barrier, and then no entry needs a look.
        const auto threads = std::span(known).first(clocks_.agent(Kind::copy, 0));
        const bool are_all_over =
            has_only_threads_ && !entries_.empty() && std::ranges::min(threads) >= entries_.back().time;
        if (are_all_over || std::ranges::all_of(entries_, is_known)) {
            clear();
        } else {
            std::erase_if(entries_, is_known);
            file();
        }
    }

  private:
    static constexpr size_t kPageBytes = 256;
    static constexpr size_t kManyEntries = 4096;
    static constexpr size_t kMostEntries = 65536;
    static constexpr u64 kGolden = 0x9E3779B97F4A7C15;

    struct Entry {
        Entry(const Access& access, Time now, Time since_release)
            : offsets(access.offsets), lane_of(*access.request.lane_of), time(now), epoch(since_release),
              pc(access.request.pc), items(access.items), size(access.request.size), warp(access.warp),
              kind(kind_of(access.request.unit)) {}

        PerLane<u32> offsets;
        LaneMap lane_of;
        Time time;
        Time epoch;
        int pc;
        Lanes items;
        u32 size;
        u16 warp;
        Kind kind;
        bool is_kept = false;
    };

    std::span<u8> pages_of(const Access& access) {
        const size_t first = access.lowest / kPageBytes;
        return {&is_logged_[first], (access.highest + access.request.size - 1) / kPageBytes - first + 1};
    }

    // A long log has read a table again and again. Records that differ only in their lanes become one.
    void file_merged() {
        constexpr int kBits = 16;
        std::vector<std::pair<u32, Record>> table(size_t{1} << kBits);
        each_record([&](u32 chunk, const Record& record) {
            auto& [its_chunk, held] = table[(Records::key(record) * kGolden + chunk) * kGolden >> (64 - kBits)];
            if (its_chunk != chunk || held.time != record.time || Records::key(held) != Records::key(record)) {
                add_to_shadow(its_chunk, held);
                its_chunk = chunk;
                held = record;
            }
            held.lanes |= record.lanes;
        });
        for (const auto& [chunk, record] : table) {
            add_to_shadow(chunk, record);
        }
    }

    void add_to_shadow(u32 chunk, const Record& record) {
        if (record.lanes != 0) {
            shadow_.records.add(shadow_.chunk(chunk * kChunkBytes).reads, record);
        }
    }

    template <typename Visit> void each_record(Visit visit) const {
        for (const Entry& entry : entries_) {
            const u32 size = std::min(entry.size, kChunkBytes);
            // Nothing can be ordered after only some of the reads between two releases, so a long log gives them one
            // time.
            const Time time = entries_.size() >= kManyEntries && entry.kind == Kind::thread ? entry.epoch : entry.time;
            for (const int item : EachLane{entry.items}) {
                for (u32 offset = entry.offsets[item]; offset < entry.offsets[item] + entry.size; offset += size) {
                    const Lanes lane = kLaneBit[entry.lane_of[item]];
                    visit(offset / kChunkBytes,
                          Record{time, entry.pc, lane, entry.warp, Shadow::bytes_of(offset, size), entry.kind});
                }
            }
        }
    }

    const Clocks& clocks_;
    Shadow& shadow_;
    std::vector<Entry> entries_;
    bool has_only_threads_ = true;
    std::vector<u8> is_logged_; // by page
};

} // namespace tlt
