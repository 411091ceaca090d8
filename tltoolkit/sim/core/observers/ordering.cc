// Advance the clocks at barriers, mbarriers, waits and fences.
#include "detectors.h"

namespace tlt {
namespace {

// When each thread committed its latest groups of one queue.
class Commits {
  public:
    static constexpr u32 kMostOpen = 64;

    void reset() { counts_.clear(); }

    void add(const ThreadSet& threads, Time now) {
        const size_t size = size_t{kWarp} * threads.warps();
        counts_.resize(size);
        times_.resize(size * kMostOpen);
        threads.each_thread([&](int thread) { times_[counts_[thread]++ % kMostOpen * size + thread] = now; });
    }

    // Of the newest group that a wait completes, or zero.
    Time newest_done(int thread, u32 left_open) const {
        const bool has_one = !counts_.empty() && counts_[thread] > left_open;
        return has_one ? times_[(counts_[thread] - 1 - left_open) % kMostOpen * counts_.size() + thread] : 0;
    }

  private:
    std::vector<u32> counts_;
    std::vector<Time> times_;
};

class Ordering : public Observer {
  public:
    Ordering(Cluster& cluster, std::unique_ptr<Clocks> clocks)
        : cluster_(cluster), clocks_(std::move(clocks)), barriers_(size_t{kBlockBarriers} * cluster.launch.blocks),
          departed_(cluster.launch.blocks) {}

    void started() override {
        (*clocks_).reset();
        std::ranges::for_each(commits_, &Commits::reset);
        std::ranges::for_each(departed_, [](Vector& vector) { vector.clear(); });
        in_cluster_.clear();
    }

    void exited(const ThreadSet& threads) override {
        for (int block = 0; block < cluster_.launch.blocks; ++block) {
            clocks_->release(cluster_.launch.in_block(threads, block), departed_[block]);
        }
    }

    void converged(const ThreadSet& threads) override { clocks_->set_own(Kind::warp, threads, cluster_.now); }

    void synchronised(Warp warp) override {
        const ThreadSet threads(cluster_.launch.warps, warp);
        scratch_.clear();
        clocks_->release(threads, scratch_);
        clocks_->meet(threads, scratch_);
    }

    void fenced_proxy(const ThreadSet& threads) override { clocks_->fence_proxy(threads); }

    void committed(Queue queue, const ThreadSet& threads) override {
        commits_[static_cast<int>(queue)].add(threads, cluster_.now);
    }

    void waited(Queue queue, const ThreadSet& threads, int groups_left_open) override {
        const Kind kind = std::array{Kind::copy, Kind::bulk, Kind::wgmma}[static_cast<int>(queue)];
        const Commits& commits = commits_[static_cast<int>(queue)];
        threads.each_thread([&](int thread) {
            Time& done = clocks_->own(kind, thread);
            done = std::max(done, commits.newest_done(thread, groups_left_open));
        });
    }

    void arrives(int /*pc*/, const Barrier& barrier, const ThreadSet& threads, u32 /*count*/) override {
        if (barrier.arrived.empty()) {
            barriers_[barrier.index()].clear();
        }
        clocks_->release(threads, barriers_[barrier.index()]);
    }

    void completed(const Barrier& barrier, const ThreadSet& waiting) override {
        Vector& known = barriers_[barrier.index()];
        if (barrier.count == 0 && !departed_[barrier.block].empty()) {
            Clocks::join(known, departed_[barrier.block]);
        }
        if (waiting.any()) {
            clocks_->meet(waiting, known);
        }
    }

    void arrived_in_cluster(const ThreadSet& threads) override { clocks_->release(threads, in_cluster_); }

    void completed_in_cluster() override {
        std::swap(done_in_cluster_, in_cluster_);
        in_cluster_.clear();
    }

    void passed_in_cluster(const ThreadSet& threads) override { clocks_->acquire(threads, done_in_cluster_); }

    void initialised(const Mbarrier& mbarrier, int /*thread*/) override {
        mbarriers_.resize(std::max<size_t>(mbarriers_.size(), mbarrier.number + 1));
        clocks_->clear(mbarriers_[mbarrier.number].signalled);
    }

    void signalled(const Mbarrier& mbarrier, const ThreadSet& threads, bool /*expects_bytes*/) override {
        clocks_->release(threads, mbarriers_[mbarrier.number].signalled);
    }

    void awaits_unit(const Mbarrier& mbarrier, Unit unit, const ThreadSet& threads) override {
        if (clocks_->has(kind_of(unit))) {
            Vector& known = mbarriers_[mbarrier.number].signalled;
            threads.each_thread([&](int thread) { known[clocks_->agent(kind_of(unit), thread)] = cluster_.now; });
        }
    }

    void delivered(const Mbarrier& mbarrier) override {
        mbarriers_[mbarrier.number].signalled[clocks_->agent(Kind::mbarrier, mbarrier.number)] = cluster_.now;
    }

    void phase_ended(const Mbarrier& mbarrier) override {
        Phases& phases = mbarriers_[mbarrier.number];
        phases.at_end_of(mbarrier.phase) = phases.signalled;
    }

    // A wait sees only the low bit of the phase, so phases p and p-2 look alike. Unless a thread is known to run after
    // phase p-1 ended, it gets only the ordering of p-2.
    void tested(const Mbarrier& mbarrier, const ThreadSet& threads, bool passes) override {
        if (!passes || mbarrier.phase == 0) {
            return;
        }
        Phases& phases = mbarriers_[mbarrier.number];
        const u32 ended = mbarrier.phase - 1;
        clocks_->each_view(threads, [&](u32 /*view*/, const ThreadSet& those) {
            if (ended == 0 || clocks_->knows_all_of(those, phases.at_end_of(ended - 1))) {
                clocks_->acquire(those, phases.at_end_of(ended));
            } else if (ended > 1) {
                clocks_->acquire(those, phases.at_end_of(ended - 2));
            }
        });
    }

  private:
    struct Phases {
        Vector signalled; // what all who have signalled the mbarrier knew
        std::array<Vector, 3> last;

        Vector& at_end_of(u32 phase) { return last[phase % last.size()]; }
    };

    Cluster& cluster_;
    std::unique_ptr<Clocks> clocks_;
    std::array<Commits, kQueueNames.size()> commits_;
    std::vector<Vector> barriers_;
    std::vector<Vector> departed_; // by block: what its threads knew when they exited
    Vector in_cluster_;
    Vector done_in_cluster_;
    Vector scratch_;
    std::vector<Phases> mbarriers_;
};

} // namespace

std::unique_ptr<Observer> watch_ordering(Cluster& cluster, std::unique_ptr<Clocks> clocks) {
    return std::make_unique<Ordering>(cluster, std::move(clocks));
}

} // namespace tlt
