// Happens-before: what each thread knows to be over.
//
// An access is stamped with an agent and the time. A thread's vector clock holds, for each agent, the time up to which
// that agent's accesses are ordered before whatever the thread does next. Threads that last synchronised together share
// one vector, their view, so a barrier costs one vector and not one for each thread.
#pragma once

#include "../cluster.h"

namespace tlt {

// The kinds of agent. There is one of each for every thread, but for the last three.
enum class Kind : u8 {
    thread,
    copy,        // its cp.asyncs, which it knows to be over only up to its last wait
    fenced,      // its ordinary writes as the async proxy sees them: up to a proxy fence
    copy_fenced, // and its cp.asyncs
    bulk,        // the reads of its bulk stores
    wgmma,       // the reads of a warpgroup's wgmmas
    warp,        // a warp's loads up to its last shuffle or matrix instruction, which needed them
    mbarrier,    // the copies that signal one mbarrier
};
inline constexpr std::array kKindNames{"thread", "copy", "fenced", "copy_fenced", "bulk", "wgmma", "warp", "mbarrier"};

inline Kind kind_of(Unit unit) {
    return std::array{Kind::thread, Kind::copy, Kind::bulk, Kind::wgmma, Kind::mbarrier}[static_cast<int>(unit)];
}

// A place in a vector.
using Agent = u32;
using Vector = std::vector<Time>;

class Clocks {
  public:
    struct View {
        Vector known;
        u32 serial = 0; // no other view has had it. A view may learn more, and keeps its serial then.
        int holders = 0;
    };

    explicit Clocks(const Cluster& cluster);
    void reset();

    void clear(Vector& vector) const { vector.assign(starts_.back(), 0); }
    static void join(Vector& into, const Vector& other);

    // Kinds that the program cannot use have no agents.
    bool has(Kind kind) const { return starts_[index(kind) + 1] != starts_[index(kind)]; }
    // For an mbarrier, `thread` is its number.
    Agent agent(Kind kind, int thread) const { return starts_[index(kind)] + (thread >> kShifts[index(kind)]); }
    Kind kind(Agent agent) const {
        return static_cast<Kind>(std::ranges::upper_bound(starts_, agent) - starts_.begin() - 1);
    }
    int thread(Agent agent) const {
        return static_cast<int>(agent - starts_[index(kind(agent))]) << kShifts[index(kind(agent))];
    }

    const View& view(int thread) const { return views_[view_of_[thread]]; }
    // Null unless they all have one view.
    const View* common_view(Warp warp) const;

    // What a thread knows of its own agents, beyond its view.
    Time& own(Kind kind, int thread) { return own_[index(kind)][thread]; }
    void set_own(Kind kind, const ThreadSet& threads, Time time);

    bool is_ordered(Agent earlier, Time time, int thread) const {
        return time <= view(thread).known[earlier] || earlier == static_cast<Agent>(thread) ||
               knows_own(earlier, time, thread);
    }

    // When an ordinary access could last become known to another thread.
    Time last_release() const { return last_release_; }

    // Adds to `into` all that any of `threads` knows. An empty vector stands for one that knows nothing.
    void release(const ThreadSet& threads, Vector& into) const;
    void acquire(const ThreadSet& threads, const Vector& vector);
    // Like `acquire`, where `vector` already holds all that these threads know.
    void meet(const ThreadSet& threads, const Vector& vector);
    // Every write that these threads know of is now fenced.
    void fence_proxy(const ThreadSet& threads);
    // Whether threads of one view know all that `vector` says of others.
    bool knows_all_of(const ThreadSet& threads, const Vector& vector) const;

    template <typename Visit> void each_view(const ThreadSet& threads, Visit visit) const {
        const u32 first = threads.any() ? view_of_[threads.lowest()] : 0;
        if (threads.any() && views_[first].holders == static_cast<int>(view_of_.size())) {
            visit(first, threads);
        } else {
            partition(threads, [this](int each) { return view_of_[each]; }, visit);
        }
    }

  private:
    static constexpr int index(Kind kind) { return static_cast<int>(kind); }
    static constexpr std::array kShifts{0, 0, 0, 0, 0, 7, 5, 0}; // from a thread to its agent

    bool knows_own(Agent earlier, Time time, int thread) const;
    Vector& unshared(u32 view, const ThreadSet& threads);
    View& new_view(const ThreadSet& threads);

    const Cluster& cluster_;
    std::array<Agent, kKindNames.size() + 1> starts_{};
    std::array<Vector, kKindNames.size() - 1> own_;
    std::vector<u32> view_of_;
    std::vector<View> views_;
    std::vector<u32> free_views_;
    u32 serials_ = 0;
    mutable Time last_release_ = 0;
};

} // namespace tlt
