// Find barriers that are paired wrongly or gone past, and mbarriers that are used too soon.
#include <functional>
#include <map>
#include <utility>

#include "detectors.h"

namespace tlt {
namespace {

class BarrierUse : public Observer {
  public:
    BarrierUse(Cluster& cluster, const Clocks& clocks) : cluster_(cluster), launch_(cluster.launch), clocks_(clocks) {}

    void started() override {
        for (Store* store : recent_) {
            std::ranges::fill(store->lanes, 0);
            store->is_recent = false;
        }
        recent_.clear();
    }

    void stopped() override { cluster_.warps.register_pool.report_skips(); }

    void runs(int pc, const ThreadSet& threads) override {
        if (!launch_.program[pc].is(Trait::store)) {
            return;
        }
        Store& store = stores_[pc];
        if (!std::exchange(store.is_recent, true)) {
            store.pc = pc;
            store.lanes.resize(launch_.warps);
            recent_.push_back(&store);
        }
        std::ranges::transform(store.lanes, threads.words(), store.lanes.begin(), std::bit_or{});
    }

    void arrives(int pc, const Barrier& barrier, const ThreadSet& threads, u32 count) override {
        const bool is_aligned = launch_.program[pc].is(Trait::aligned);
        const bool counts_differ =
            count != barrier.count && launch_.config.block_threads != (count != 0 ? count : barrier.count);
        // Roles of whole warps meet on purpose at a barrier that they name. Barrier 0 is that of __syncthreads().
        const bool is_for_one_path = count == 0 && barrier.number == 0;
        for (const Group& others : barrier.arrived) {
            const bool is_other_aligned = launch_.program[others.pc].is(Trait::aligned);
            bool shares_warp = false;
            for (const Warp warp : threads) {
                shares_warp |= others.threads[warp.number] != 0 && (others.threads[warp.number] & warp.lanes) == 0;
            }
            const bool must_be_one = (is_for_one_path && is_aligned && is_other_aligned) ||
                                     (shares_warp && (is_aligned || is_other_aligned));
            const bool one_reduces = reduces(pc) != reduces(others.pc);
            if ((counts_differ || one_reduces || (must_be_one && others.pc != pc)) &&
                launch_.events.is_new("mixed_barriers", pc, others.pc)) {
                launch_.events.add("mixed_barriers", {{"pc", pc},
                                                      {"threads", threads},
                                                      {"other_pc", others.pc},
                                                      {"others", others.threads},
                                                      {"counts_differ", counts_differ},
                                                      {"one_reduces", one_reduces}});
            }
        }
    }

    void completed(const Barrier& barrier, const ThreadSet& /*waiting*/) override {
        const ThreadSet arrived = barrier.arrived.all(launch_.warps);
        std::erase_if(recent_, [&](Store* store) {
            std::ranges::transform(store->lanes, arrived.words(), store->lanes.begin(),
                                   [](Lanes a, Lanes b) { return a & ~b; });
            store->is_recent = std::ranges::any_of(store->lanes, std::identity{});
            return !store->is_recent;
        });
    }

    // An early exit is fine. Running the code behind a barrier without stopping at it is not.
    void exited(const ThreadSet& threads) override {
        for (const Barrier& barrier : cluster_.barriers.all()) {
            for (const Group& waiting : barrier.waiting) {
                if (barrier.count == 0) {
                    report_stores_behind(waiting, launch_.in_block(threads, barrier.block));
                }
            }
        }
    }

    void initialised(const Mbarrier& mbarrier, int thread) override {
        initialisers_.resize(std::max<size_t>(initialisers_.size(), mbarrier.number + 1));
        initialisers_[mbarrier.number] = {thread, cluster_.now, {}};
    }

    // After this fence, even a relaxed signal tells that the mbarrier is ready.
    void fenced(Fence fence, const ThreadSet& threads) override {
        if (fence != Fence::mbarrier_init || !clocks_.has(Kind::progress)) {
            return;
        }
        for (Initialiser& each : initialisers_) {
            const int thread = threads.has(each.thread) ? each.thread : threads.lowest();
            if (clocks_.is_ordered(each.thread, each.time, thread)) {
                each.fences.try_emplace(clocks_.agent(Kind::progress, thread), cluster_.now);
            }
        }
    }

    void uses(int pc, const Mbarrier& mbarrier, const ThreadSet& threads) override {
        const Initialiser& initialiser = initialisers_[mbarrier.number];
        const auto is_ready = [&](auto knows) {
            return knows(initialiser.thread, initialiser.time) ||
                   std::ranges::any_of(initialiser.fences,
                                       [&](const auto& each) { return knows(each.first, each.second); });
        };
        for (const Warp warp : threads) {
            const Clocks::View* view = clocks_.common_view(warp);
            const bool all_know =
                view != nullptr && is_ready([&](Agent agent, Time time) { return time <= view->known[agent]; });
            for (const int lane : EachLane{all_know ? 0 : warp.lanes}) {
                const int thread = warp.number * kWarp + lane;
                if (!is_ready([&](Agent agent, Time time) { return clocks_.is_ordered(agent, time, thread); }) &&
                    launch_.events.is_new("early_use", pc, mbarrier.initialised_at)) {
                    launch_.events.add("early_use", {{"pc", pc},
                                                     {"thread", thread},
                                                     {"offset", mbarrier.offset},
                                                     {"cause", mbarrier.initialised_at}});
                }
            }
        }
    }

  private:
    struct Initialiser {
        int thread;
        Time time;
        std::map<Agent, Time> fences;
    };

    // Who has run a store since their last barrier.
    struct Store {
        int pc = 0;
        bool is_recent = false;
        std::vector<Lanes> lanes;
    };

    bool reduces(int pc) const { return launch_.program[pc].operations.back().number<Tally>(0) != Tally::none; }

    // The caller knows the flow of control, and keeps only the stores that can be reached from the barrier.
    void report_stores_behind(const Group& waiting, const ThreadSet& exiting) {
        for (const Store* store : recent_) {
            ThreadSet past = exiting;
            for (const Warp warp : exiting) {
                past[warp.number] &= store->lanes[warp.number];
            }
            const bool is_behind = launch_.program[waiting.pc].rank < launch_.program[store->pc].rank;
            if (is_behind && past.any() && launch_.events.is_new("went_past", waiting.pc, store->pc)) {
                launch_.events.add(
                    "went_past",
                    {{"pc", waiting.pc}, {"waiting", waiting.threads}, {"store", store->pc}, {"threads", past}});
            }
        }
    }

    Cluster& cluster_;
    Launch& launch_;
    const Clocks& clocks_;
    std::map<int, Store> stores_;
    std::vector<Store*> recent_;
    std::vector<Initialiser> initialisers_; // by mbarrier
};

} // namespace

std::unique_ptr<Observer> watch_barrier_use(Cluster& cluster, const Clocks& clocks) {
    return std::make_unique<BarrierUse>(cluster, clocks);
}

} // namespace tlt
