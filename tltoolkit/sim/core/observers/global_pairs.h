// Reports pairs of accesses to global memory.
//
// Triton has more threads load an element than store it. So a race with a load is held until its cluster ends, and is
// then reported with the stores that the racing threads, and their warps, have run. From those the caller can tell
// whether it matters.
#pragma once

#include <map>

#include "visits.h"

namespace tlt {

class GlobalPairs {
  public:
    struct Pair {
        Visit later;
        int thread;
        Visit earlier;
        int other; // its thread, or -1
        u64 address;
        bool lacks_only_acquire;
    };

    GlobalPairs(Cluster& cluster, History& history)
        : cluster_(cluster), events_(cluster.launch.events), history_(history) {}

    void note_store(const Access& access) {
        stores_.try_emplace(access.request.pc, cluster_.launch.warps).first->second[access.warp] |= access.items;
    }

    void note_store(int pc, const ThreadSet& threads) {
        stores_.try_emplace(pc, cluster_.launch.warps).first->second |= threads;
    }

    bool has_race(int later_pc, int earlier_pc) const { return events_.has_seen("global_race", later_pc, earlier_pc); }

    void add(const char* kind, const Pair& pair) {
        if (events_.is_new(kind, pair.later.pc, pair.earlier.pc, pair.lacks_only_acquire ? 1 : 0)) {
            report(kind, pair, {}, {});
        }
    }

    // Returns whether it is held.
    bool add_race(const Pair& pair) {
        const bool is_later = pair.later.use == Use::read;
        const Visit& read = is_later ? pair.later : pair.earlier;
        if (read.use != Use::read || read.kind != Kind::thread || read.life != pair.later.life) {
            add("global_race", pair);
            return false;
        }
        held_.try_emplace({pair.later.pc, pair.earlier.pc}, pair, cluster_.launch.warps)
            .first->second.readers.add(is_later ? pair.thread : pair.other);
        return true;
    }

    void report_held() {
        for (const auto& [pcs, held] : held_) {
            std::vector<u32> stores;
            std::vector<u32> warp_stores;
            ThreadSet warps = held.readers;
            for (const Warp warp : held.readers) {
                warps[warp.number] = kAllLanes;
            }
            u32 checksum = held.first.lacks_only_acquire ? 1 : 0;
            for (const auto& [pc, storers] : stores_) {
                if ((storers & held.readers).any()) {
                    stores.push_back(pc);
                    checksum = checksum * 31 + 2 * pc;
                }
                if ((storers & warps).any()) {
                    warp_stores.push_back(pc);
                    checksum = checksum * 31 + 2 * pc;
                }
            }
            if (events_.is_new("racing_load", pcs.first, pcs.second, static_cast<int>(checksum))) {
                report("racing_load", held.first, stores, warp_stores);
            }
        }
        held_.clear();
        std::ranges::for_each(stores_, [](auto& each) { each.second.clear(); });
    }

  private:
    struct Held {
        Held(const Pair& pair, int warps) : first(pair), readers(warps) {}

        Pair first;
        ThreadSet readers;
    };

    void report(const char* kind, const Pair& pair, std::span<const u32> stores, std::span<const u32> warp_stores) {
        events_.add(kind, {{"pc", pair.later.pc},
                           {"thread", pair.thread},
                           {"writes", pair.later.use != Use::read},
                           {"address", pair.address},
                           {"cause", pair.earlier.pc},
                           {"other", pair.other},
                           {"other_cluster", history_.life(pair.earlier.life).number},
                           {"other_agent", kKindNames[static_cast<int>(pair.earlier.kind)]},
                           {"other_writes", pair.earlier.use != Use::read},
                           {"lacks_only_acquire", pair.lacks_only_acquire},
                           {"stores", stores},
                           {"warp_stores", warp_stores}});
    }

    Cluster& cluster_;
    Events& events_;
    History& history_;
    std::map<std::pair<int, int>, Held> held_; // by the two instructions
    std::map<int, ThreadSet> stores_;          // who has run each
};

} // namespace tlt
