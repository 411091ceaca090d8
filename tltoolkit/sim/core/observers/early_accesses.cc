// Find accesses to global memory that are not ordered after a `griddepcontrol.wait`, in a cluster that runs one.
#include <map>

#include "detectors.h"

namespace tlt {
namespace {

class EarlyAccesses : public Observer {
  public:
    EarlyAccesses(Cluster& cluster, const Clocks& clocks)
        : cluster_(cluster), clocks_(clocks), after_(cluster.nobody()) {}

    bool watches(Space space) const override { return space == Space::global; }

    void started() override {
        after_.clear();
        waits_.clear();
        early_.clear();
    }

    void fenced(Fence fence, const ThreadSet& threads) override {
        if (fence == Fence::grids) {
            (threads - after_).each_thread([&](int thread) { waits_.emplace_back(thread, cluster_.now); });
            after_ |= threads;
            wait_pc_ = cluster_.operation->pc;
        }
    }

    void accessed(const Access& access) override {
        for (const int lane : EachLane{access.items & ~after_[access.warp]}) {
            check(access.request, access.thread(lane), access.address + access.offsets[lane]);
        }
    }

    void reached(const Stretch& stretch) override {
        if (!after_.has(stretch.thread)) {
            check(stretch.request, stretch.thread, stretch.address);
        }
    }

    void stopped() override {
        Events& events = cluster_.launch.events;
        for (const auto& [pc, early] : early_) {
            if (!waits_.empty() && events.is_new("before_grid_wait", pc, 0)) {
                events.add("before_grid_wait", {{"pc", pc},
                                                {"thread", early.thread},
                                                {"address", early.address},
                                                {"writes", early.writes},
                                                {"cause", wait_pc_}});
            }
        }
    }

  private:
    struct Early {
        int thread;
        u64 address;
        bool writes;
    };

    void check(const Request& request, int thread, u64 address) {
        const Kind kind = clocks_.has(Kind::progress) ? Kind::progress : Kind::thread;
        const auto is_before = [&](const auto& wait) {
            return clocks_.is_ordered(clocks_.agent(kind, wait.first), wait.second, thread);
        };
        if (early_.contains(request.pc)) {
            return;
        }
        if (std::ranges::any_of(waits_, is_before)) {
            after_.add(thread);
        } else {
            early_[request.pc] = {thread, address, request.use != Use::read};
        }
    }

    Cluster& cluster_;
    const Clocks& clocks_;
    ThreadSet after_;                         // those known to run after a wait
    std::vector<std::pair<int, Time>> waits_; // the first of each thread
    int wait_pc_ = 0;
    std::map<int, Early> early_; // by instruction
};

} // namespace

std::unique_ptr<Observer> watch_early_accesses(Cluster& cluster, const Clocks& clocks) {
    return std::make_unique<EarlyAccesses>(cluster, clocks);
}

} // namespace tlt
