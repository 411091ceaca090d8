// Find a warp that may count twice in one phase of a named barrier, in place of another.
//
// The hardware counts arrivals, and FlashAttention 3 lets a warp arrive twice on purpose, with a count that includes
// both. That is a fault only where the order of warps decides which phase an arrival falls in. So an arrival must be
// ordered after the whole of the last phase, if its own warp did not wait in that phase or any warp came twice.
#include <optional>

#include "detectors.h"

namespace tlt {
namespace {

class RepeatedArrivals : public Observer {
  public:
    RepeatedArrivals(Cluster& cluster, const Clocks& clocks)
        : cluster_(cluster), launch_(cluster.launch), clocks_(clocks) {}

    void started() override { phases_.clear(); }

    void arrives(int pc, const Barrier& barrier, const ThreadSet& threads, u32 count) override {
        if (count == 0) {
            return;
        }
        phases_.resize(cluster_.barriers.all().size());
        auto& [last, open] = phases_[barrier.index()];
        for (const Warp warp : threads) {
            const Entry entry{pc, warp.number * kWarp + first_lane(warp.lanes), cluster_.now};
            const auto own = std::ranges::find_if(
                last.entries, [&](const Entry& each) { return !each.waits && each.thread / kWarp == warp.number; });
            if ((last.repeat || own != last.entries.end()) && !is_after(last, warp)) {
                report(barrier, entry, last.repeat ? *last.repeat : *own, last.repeat.has_value());
            }
            if (std::ranges::find(open.entries, entry.thread, &Entry::thread) != open.entries.end()) {
                open.repeat = entry;
            }
            open.entries.push_back(entry);
        }
    }

    void completed(const Barrier& barrier, const ThreadSet& waiting) override {
        if (phases_.empty()) {
            return;
        }
        auto& [last, open] = phases_[barrier.index()];
        std::swap(last, open);
        open.entries.clear();
        open.repeat.reset();
        for (Entry& entry : last.entries) {
            entry.waits = waiting.has(entry.thread);
        }
    }

  private:
    // A warp's arrival, by its first thread.
    struct Entry {
        int pc;
        int thread;
        Time time;
        bool waits = false;
    };

    struct Phase {
        std::vector<Entry> entries;
        std::optional<Entry> repeat;
    };

    // A warp arrives with its last lane, so one lane's knowledge is enough.
    bool is_after(const Phase& phase, Warp warp) const {
        return std::ranges::all_of(phase.entries, [&](const Entry& entry) {
            const Agent agent = clocks_.agent(Kind::thread, entry.thread);
            return entry.thread / kWarp == warp.number ||
                   (warp.lanes & lanes_where([&](int lane) {
                        return clocks_.is_ordered(agent, entry.time, warp.number * kWarp + lane);
                    })) != 0;
        });
    }

    // Polls and mbarriers can hold a warp back without ordering memory, which is all that the clocks know.
    void report(const Barrier& barrier, const Entry& entry, const Entry& earlier, bool has_happened) {
        const bool is_sure =
            has_happened || !(launch_.program.has(Trait::polls) || launch_.program.has(Trait::mbarrier));
        if (launch_.events.is_new("arrives_twice", entry.pc, earlier.pc, has_happened ? 1 : 0)) {
            launch_.events.add("arrives_twice", {{"pc", entry.pc},
                                                 {"thread", entry.thread},
                                                 {"number", barrier.number},
                                                 {"cause", earlier.pc},
                                                 {"other_thread", earlier.thread},
                                                 {"has_happened", has_happened},
                                                 {"is_sure", is_sure}});
        }
    }

    Cluster& cluster_;
    Launch& launch_;
    const Clocks& clocks_;
    std::vector<std::array<Phase, 2>> phases_; // by barrier: the last, and the open one
};

} // namespace

std::unique_ptr<Observer> watch_repeated_arrivals(Cluster& cluster, const Clocks& clocks) {
    return std::make_unique<RepeatedArrivals>(cluster, clocks);
}

} // namespace tlt
