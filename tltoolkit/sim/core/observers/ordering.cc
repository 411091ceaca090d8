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
    Ordering(Cluster& cluster, std::unique_ptr<Knowledge> knowledge)
        : cluster_(cluster), knowledge_(std::move(knowledge)), clocks_(knowledge_->clocks), fences_(knowledge_->fences),
          barriers_(size_t{kBlockBarriers} * cluster.launch.blocks), departed_(cluster.launch.blocks) {}

    void started() override {
        clocks_.reset();
        fences_.reset();
        knowledge_->tickets = 0;
        std::ranges::for_each(commits_, &Commits::reset);
        std::ranges::for_each(departed_, [](Vector& vector) { vector.clear(); });
        in_cluster_.clear();
    }

    void stopped() override { clocks_.history.life(clocks_.life).is_over = true; }

    void exited(const ThreadSet& threads) override {
        for (int block = 0; block < cluster_.launch.blocks; ++block) {
            release(cluster_.launch.in_block(threads, block), departed_[block]);
        }
    }

    // Cooperative groups let one lane acquire for its warp, and tell the others by a shuffle.
    void converged(const ThreadSet& threads) override {
        clocks_.set_own(Kind::warp, threads, cluster_.now);
        if (!fences_.are_used()) {
            return;
        }
        for (const Warp warp : threads) {
            fences_.share_observed(warp);
            if (clocks_.common_view(warp) == nullptr) {
                clocks_.learn(warp, clocks_.in_any_view(warp, clocks_.carried(Clocks::kCarried)));
            }
        }
    }

    void synchronised(Warp warp) override {
        const ThreadSet threads(cluster_.launch.warps, warp);
        scratch_.clear();
        release(threads, scratch_);
        meet(threads, scratch_);
    }

    void fenced(Fence fence, const ThreadSet& threads) override {
        if (fence == Fence::memory) {
            for (const Warp warp : threads) {
                fences_.fence(cluster_.instruction(), warp);
            }
        } else if (fence == Fence::shared_proxy) {
            clocks_.fence_proxy(threads);
        } else if (fence == Fence::global_proxy) {
            clocks_.history.life(clocks_.life).last_global_proxy_fence = cluster_.now;
        } else if (fence == Fence::tensor_map) {
            clocks_.history.life(clocks_.life).last_map_fence = cluster_.now;
        }
    }

    void committed(Queue queue, const ThreadSet& threads) override {
        commits_[static_cast<int>(queue)].add(threads, cluster_.now);
    }

    void waited(Queue queue, const ThreadSet& threads, int groups_left_open) override {
        const Kind kind = std::array{Kind::copy, Kind::bulk, Kind::wgmma, Kind::bulk_write}[static_cast<int>(queue)];
        const Commits& commits = commits_[static_cast<int>(queue == Queue::bulk_writes ? Queue::bulk : queue)];
        if (clocks_.has(kind)) {
            threads.each_thread(
                [&](int thread) { clocks_.raise_own(kind, thread, commits.newest_done(thread, groups_left_open)); });
        }
    }

    void arrives(int /*pc*/, const Barrier& barrier, const ThreadSet& threads, u32 /*count*/) override {
        if (barrier.arrived.empty()) {
            barriers_[barrier.index()].clear();
        }
        release(threads, barriers_[barrier.index()]);
    }

    void completed(const Barrier& barrier, const ThreadSet& waiting) override {
        Vector& known = barriers_[barrier.index()];
        if (barrier.count == 0 && !departed_[barrier.block].empty()) {
            clocks_.join(known, departed_[barrier.block]);
        }
        if (waiting.any()) {
            meet(waiting, known);
        }
    }

    void arrived_in_cluster(const ThreadSet& threads) override {
        signal(threads, in_cluster_, cluster_.instruction().is(Trait::releases) ? Reach::all : Reach::progress,
               Scope::cluster);
    }

    void completed_in_cluster() override {
        for (const Vector& departed : departed_) {
            if (!departed.empty()) {
                clocks_.join(in_cluster_, departed);
            }
        }
        std::swap(done_in_cluster_, in_cluster_);
        in_cluster_.clear();
    }

    void passed_in_cluster(const ThreadSet& threads) override { clocks_.acquire(threads, done_in_cluster_); }

    void initialised(const Mbarrier& mbarrier, int /*thread*/) override {
        mbarriers_.resize(std::max<size_t>(mbarriers_.size(), mbarrier.number + 1));
        clocks_.clear(mbarriers_[mbarrier.number].signalled);
    }

    void signalled(const Mbarrier& mbarrier, const ThreadSet& threads, bool /*expects_bytes*/) override {
        const Instruction& instruction = cluster_.instruction();
        const bool releases = instruction.is(Trait::releases);
        const ThreadSet near = cluster_.launch.in_block(threads, cluster_.launch.block_at(mbarrier.offset));
        const Reach from_afar = instruction.scope() == Scope::block ? Reach::stage : Reach::all;
        Vector& known = mbarriers_[mbarrier.number].signalled;
        signal(near, known, releases ? Reach::all : Reach::progress, Scope::block);
        signal(threads - near, known, releases ? from_afar : Reach::progress, Scope::cluster);
    }

    void awaits_unit(const Mbarrier& mbarrier, Unit unit, const ThreadSet& threads) override {
        if (clocks_.has(kind_of(unit))) {
            Vector& known = mbarriers_[mbarrier.number].signalled;
            threads.each_thread([&](int thread) { known[clocks_.agent(kind_of(unit), thread)] = cluster_.now; });
            if (unit == Unit::bulk) { // a copy to a peer starts after what its thread did before
                clocks_.release(threads, known, Reach::stage);
            }
        }
    }

    void delivered(const Mbarrier& mbarrier) override {
        mbarriers_[mbarrier.number].signalled[clocks_.agent(Kind::mbarrier, mbarrier.number)] = cluster_.now;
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
        clocks_.each_view(threads, [&](u32 /*view*/, const ThreadSet& those) {
            if (ended == 0 || run_after(those, phases.at_end_of(ended - 1))) {
                pass(those, phases.at_end_of(ended));
            } else if (ended > 1) {
                pass(those, phases.at_end_of(ended - 2));
            }
        });
    }

  private:
    void release(const ThreadSet& threads, Vector& into) {
        clocks_.release(threads, into);
        fences_.carry(threads, into);
    }

    void meet(const ThreadSet& threads, const Vector& known) {
        clocks_.meet(threads, known);
        fences_.drop(threads);
    }

    // What the signal itself does not pass on, an earlier fence of at least `scope` may have released.
    void signal(const ThreadSet& threads, Vector& into, Reach reach, Scope scope) {
        if (!threads.any()) {
            return;
        }
        if (reach == Reach::all) {
            return release(threads, into);
        }
        clocks_.release(threads, into, reach);
        for (const Warp warp : threads) {
            into.back() = clocks_.history.join(into.back(), fences_.released(warp, scope));
        }
    }

    bool run_after(const ThreadSet& threads, const Vector& phase) {
        if (clocks_.knows_all_of(threads, phase)) {
            return true;
        }
        clocks_.absorb(threads);
        return clocks_.knows_all_of(threads, phase);
    }

    void pass(const ThreadSet& threads, const Vector& phase) {
        const bool acquires = cluster_.instruction().is(Trait::acquires);
        clocks_.acquire(threads, phase, acquires ? Reach::all : Reach::progress);
        if (!acquires && fences_.are_used()) {
            const Past past = clocks_.publish(phase);
            for (const Warp warp : threads) {
                fences_.observe(warp, Scope::block, past);
            }
        }
    }

    struct Phases {
        Vector signalled; // what all who have signalled the mbarrier knew
        std::array<Vector, 3> last;

        Vector& at_end_of(u32 phase) { return last[phase % last.size()]; }
    };

    Cluster& cluster_;
    std::unique_ptr<Knowledge> knowledge_;
    Clocks& clocks_;
    Fences& fences_;
    std::array<Commits, kQueueNames.size()> commits_;
    std::vector<Vector> barriers_;
    std::vector<Vector> departed_; // by block: what its threads knew when they exited
    Vector in_cluster_;
    Vector done_in_cluster_;
    Vector scratch_;
    std::vector<Phases> mbarriers_;
};

} // namespace

std::unique_ptr<Observer> watch_ordering(Cluster& cluster, std::unique_ptr<Knowledge> knowledge) {
    return std::make_unique<Ordering>(cluster, std::move(knowledge));
}

} // namespace tlt
