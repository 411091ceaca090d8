// Races wait here before they are reported. A race is named after what should have ordered it, and that depends on
// whether its writer goes on to signal an mbarrier.
#pragma once

#include <map>

#include "clocks.h"

namespace tlt {

struct Side {
    int pc;
    int thread;
    Agent agent;
    Time time;
    bool writes;
};

class HeldRaces {
  public:
    HeldRaces(Cluster& cluster, const Clocks& clocks) : cluster_(cluster), clocks_(clocks) {}
    void reset();

    // Keeps the first between each two instructions, within a warp and across warps.
    void add(const Side& earlier, const Side& later, u32 offset);

    void note_signal(const Mbarrier& mbarrier, const ThreadSet& threads, bool expects_bytes);
    void note_wait(const Mbarrier& mbarrier, const ThreadSet& threads) { users_of(mbarrier).waiters |= threads; }
    void note_barrier() { ++barriers_; }

    // At the end, and at each barrier of all threads: a signal after that is about something else.
    void report();

  private:
    struct Race {
        Side earlier;
        Side later;
        u32 offset;
        bool is_in_warp;
        int barriers;
    };

    struct Users {
        ThreadSet arrivers;
        ThreadSet waiters;
    };

    Users& users_of(const Mbarrier& mbarrier);
    bool signals(const Side& side) const;
    void report(const Race& race);

    Cluster& cluster_;
    const Clocks& clocks_;
    std::vector<Race> races_;
    std::map<std::tuple<int, int, bool>, size_t> pairs_; // their places in `races_`
    int barriers_ = 0;
    std::vector<Time> arrived_;  // when each thread last signalled
    Vector signalled_;           // all that those who signalled knew
    std::map<int, Users> users_; // by mbarrier, since the last report
};

} // namespace tlt
