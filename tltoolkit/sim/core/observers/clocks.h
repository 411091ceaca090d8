// Happens-before: what each thread knows to be over.
//
// An access is stamped with an agent and the time. A thread's vector clock holds, for each agent, the time up to which
// that agent's accesses are ordered before whatever the thread does next. Threads that last synchronised together share
// one vector, their view, so a barrier costs one vector and not one for each thread.
//
// Barriers and mbarriers pass on vectors. Flags and fences pass on a node of the `History`, which a vector holds in its
// last place. Between the times and that, it carries nodes for `Fences`.
#pragma once

#include "history.h"

namespace tlt {

// The kinds of agent. There is one of each for every thread, unless it says otherwise.
enum class Kind : u8 {
    thread,
    copy,        // its cp.asyncs, which it knows to be over only up to its last wait
    fenced,      // its ordinary accesses as the async proxy sees them: up to a proxy fence
    copy_fenced, // and its cp.asyncs
    bulk_write,  // the writes of its bulk stores to global memory
    wgmma,       // the reads of a warpgroup's wgmmas
    warp,        // a warp's loads up to its last shuffle or matrix instruction, which needed them
    done_with,   // its ordinary accesses, for a thread that only overwrites their bytes
    bulk,        // the reads of its bulk stores, and of tensor maps
    progress,    // how far it has run. That orders no access.
    mbarrier,    // the copies that signal one mbarrier
};
inline constexpr std::array kKindNames{"thread", "copy",      "fenced", "copy_fenced", "bulk_write", "wgmma",
                                       "warp",   "done_with", "bulk",   "progress",    "mbarrier"};

// How much of what a thread knows its signal passes on.
enum class Reach : u8 {
    all,
    stage,    // all but its ordinary writes: it has arrived on another block's mbarrier at the scope of its own
    progress, // it is relaxed, and tells only how far threads and their bulk stores have got
};

inline Kind kind_of(Unit unit) {
    return std::array{Kind::thread, Kind::copy, Kind::bulk, Kind::wgmma, Kind::mbarrier}[static_cast<int>(unit)];
}

using Vector = std::vector<Time>;

class Clocks {
  public:
    struct View {
        Vector known;
        u32 serial = 0; // no other view has had it. A view may learn more, and keeps its serial then.
        int holders = 0;
        Past absorbed = 0; // what this says of the cluster is in the times too
    };

    static constexpr size_t kCarried = 6;

    Clocks(const Cluster& cluster, History& history);
    void reset();

    void clear(Vector& vector) const { vector.assign(starts_.back() + kCarried + 1, 0); }
    // The place of a node that a vector carries. The history follows the last of them.
    size_t carried(size_t number) const { return starts_.back() + number; }
    void join(Vector& into, const Vector& other, Reach reach = Reach::all) const;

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
    const Time& own(Kind kind, int thread) const { return own_[index(kind)][thread]; }
    void raise_own(Kind kind, int thread, Time time);
    void set_own(Kind kind, const ThreadSet& threads, Time time);

    bool is_ordered(Agent earlier, Time time, int thread) const {
        return time <= view(thread).known[earlier] || earlier == static_cast<Agent>(thread) ||
               knows_own(earlier, time, thread) || knows(view(thread).known.back(), life, earlier, time);
    }
    // Of an access in any cluster.
    bool knows(Past past, u32 its_life, Agent agent, Time time) const;
    // Whether an ordinary access by `other` is out of the way of one by `thread`, though it may not be ordered before.
    bool is_out_of_the_way(int other, Time time, bool was_read, int thread) const;
    // Whether two strong accesses by these threads of the cluster have each other in their scope.
    bool are_in_scope(const Instruction& one, int thread, const Instruction& other, int other_thread) const;

    // When an ordinary access could last become known to another thread.
    Time last_release() const { return last_release_; }

    // Adds to `into` all that any of `threads` knows. An empty vector stands for one that knows nothing.
    void release(const ThreadSet& threads, Vector& into, Reach reach = Reach::all) const;
    void acquire(const ThreadSet& threads, const Vector& vector, Reach reach = Reach::all);
    // The same two through the history. The lanes must have one view.
    Past publish(Warp warp);
    Past publish(const Vector& vector);
    void learn(Warp warp, Past past);
    // The nodes that the lanes' vectors have at one place, joined.
    Past in_any_view(Warp warp, size_t place) const;
    // Brings into their times what their history says of this cluster.
    void absorb(const ThreadSet& threads);
    // It changes whenever a thread may have learnt something.
    u64 version() const { return changes_ + lessons_; }
    // Like `acquire`, where `vector` already holds all that these threads know.
    void meet(const ThreadSet& threads, const Vector& vector);
    // Every write that these threads know of is now fenced.
    void fence_proxy(const ThreadSet& threads);
    // Whether threads of one view are known to run after all that `vector` says of others.
    bool knows_all_of(const ThreadSet& threads, const Vector& vector) const;

    template <typename Visit> void each_view(const ThreadSet& threads, Visit visit) const {
        const u32 first = threads.any() ? view_of_[threads.lowest()] : 0;
        if (threads.any() && views_[first].holders == static_cast<int>(view_of_.size())) {
            visit(first, threads);
        } else {
            partition(threads, [this](int each) { return view_of_[each]; }, visit);
        }
    }

    History& history;
    u32 life = 0; // of this cluster

  private:
    static constexpr int index(Kind kind) { return static_cast<int>(kind); }
    static constexpr std::array kShifts{0, 0, 0, 0, 0, 7, 5, 0, 0, 0, 0}; // from a thread to its agent
    // A thread's own agents of these kinds are always up to date.
    static constexpr std::array kImmediate{Kind::thread, Kind::done_with, Kind::progress};

    // The last vector that a warp has published.
    struct Published {
        u64 changes = 0;
        Lanes lanes = 0;
        u32 vector = 0;
    };

    std::pair<Agent, Agent> agents_in(Reach reach) const;
    void add_own(Kind kind, const ThreadSet& threads, Vector& into) const;
    bool knows_own(Agent earlier, Time time, int thread) const;
    Vector& unshared(u32 view, const ThreadSet& threads);
    View& new_view(const ThreadSet& threads);

    const Cluster& cluster_;
    std::array<Agent, kKindNames.size() + 1> starts_{};
    std::array<Vector, kKindNames.size() - 1> own_;
    std::vector<u32> view_of_;
    std::vector<View> views_;
    std::vector<u32> free_views_;
    std::vector<Published> published_;
    Vector scratch_;
    u64 changes_ = 0; // of times, but for those of `Kind::warp`
    u64 lessons_ = 0; // from the history
    u32 serials_ = 0;
    mutable Time last_release_ = 0;
};

} // namespace tlt
