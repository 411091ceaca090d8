// Find uses of a block's shared memory that may come before the block starts, or after it exits.
//
// Any signal shows that its thread has got that far, even a relaxed one. A block lives until its last thread exits, so
// it is enough that one of its threads knows of the use.
#include "detectors.h"

namespace tlt {
namespace {

class Lifetimes : public Observer {
  public:
    Lifetimes(Cluster& cluster, Clocks& clocks)
        : cluster_(cluster), launch_(cluster.launch), clocks_(clocks), last_(launch_.blocks) {}

    bool watches(Space space) const override { return space == Space::shared; }

    void started() override {
        std::ranges::for_each(last_, [](std::vector<Last>& uses) { uses.clear(); });
        met_.assign(launch_.threads, 0);
    }

    void accessed(const Access& access) override {
        const Request& request = access.request;
        const int block = launch_.block_at(access.lowest);
        const int first = access.thread(first_lane(access.items));
        if (request.unit == Unit::bulk) {
            note(block, clocks_.agent(Kind::bulk, first), {request.pc, first, access.lowest});
        } else if (block != launch_.block_of(first)) {
            for (const int item :
                 EachLane{request.unit == Unit::mbarrier ? kLaneBit[first_lane(access.items)] : access.items}) {
                const int thread = access.thread(item);
                const Last use{request.pc, thread, access.offsets[item]};
                check_start(block, use);
                note(block,
                     request.unit == Unit::mbarrier ? clocks_.agent(Kind::mbarrier, request.mbarrier)
                                                    : clocks_.agent(Kind::progress, thread),
                     use);
            }
        }
    }

    // A peer that has initialised the mbarrier has started, and `BarrierUse` asks for that.
    void signalled(const Mbarrier& mbarrier, const ThreadSet& threads, bool /*expects_bytes*/) override {
        const int block = launch_.block_at(mbarrier.offset);
        (threads - launch_.in_block(threads, block)).each_thread([&](int thread) {
            note(block, clocks_.agent(Kind::progress, thread), {cluster_.operation->pc, thread, mbarrier.offset});
        });
    }

    void stopped() override {
        for (int block = 0; block < launch_.blocks && !cluster_.scheduler.live.any(); ++block) {
            if (!last_[block].empty()) {
                check_exit(block);
            }
        }
    }

  private:
    struct Last {
        int pc = 0;
        int thread = 0;
        u32 offset = 0;
        Time time = 0;
    };

    ThreadSet threads_of(int block) const {
        ThreadSet threads = cluster_.nobody();
        for (u64 thread = 0; thread < launch_.config.block_threads; ++thread) {
            threads.add(block * launch_.block_warps * kWarp + static_cast<int>(thread));
        }
        return threads;
    }

    void note(int block, Agent agent, Last use) {
        last_[block].resize(std::max<size_t>(last_[block].size(), agent + 1));
        use.time = cluster_.now;
        last_[block][agent] = use;
    }

    void check_start(int block, const Last& use) {
        if ((met_[use.thread] & kLaneBit[block]) != 0) {
            return;
        }
        met_[use.thread] |= kLaneBit[block];
        clocks_.absorb(cluster_.only(use.thread));
        const int threads = launch_.block_warps * kWarp;
        const Time* times = &clocks_.view(use.thread).known[clocks_.agent(Kind::progress, block * threads)];
        if (std::none_of(times, times + threads, std::identity{})) {
            report("before_start", use, false);
        }
    }

    void check_exit(int block) {
        const ThreadSet threads = threads_of(block);
        Vector known;
        clocks_.absorb(threads);
        clocks_.release(threads, known);
        for (Agent agent = 0; agent < last_[block].size(); ++agent) {
            if (last_[block][agent].time > known[agent]) {
                report("after_exit", last_[block][agent], clocks_.kind(agent) == Kind::bulk);
            }
        }
    }

    void report(const char* kind, const Last& use, bool is_own) {
        if (launch_.events.is_new(kind, use.pc, 0)) {
            launch_.events.add(kind,
                               {{"pc", use.pc}, {"thread", use.thread}, {"offset", use.offset}, {"is_own", is_own}});
        }
    }

    Cluster& cluster_;
    Launch& launch_;
    Clocks& clocks_;
    std::vector<std::vector<Last>> last_; // by block and agent: the last use that the block must outlive
    std::vector<u32> met_;                // by thread: the blocks whose start has been checked
};

} // namespace

std::unique_ptr<Observer> watch_lifetimes(Cluster& cluster, Clocks& clocks) {
    return std::make_unique<Lifetimes>(cluster, clocks);
}

} // namespace tlt
