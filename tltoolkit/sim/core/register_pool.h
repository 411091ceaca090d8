// `setmaxnreg`: the registers that the warpgroups of a block give back and take.
#pragma once

#include "threads.h"

namespace tlt {

class Cluster;

// The warps of a warpgroup must make the same changes, though not at the same instruction or time. The first to come
// to a change makes it for all.
class RegisterPool {
  public:
    // Counts are for each thread. `at_entry` is zero if it is not known, and then no pool is kept.
    struct Change {
        int pc;
        int count;
        bool is_increase;
        int at_entry;
    };

    explicit RegisterPool(Cluster& cluster) : cluster_(cluster) {}
    void reset();

    // For whole warps. Leaves those that go on.
    void change(const Change& change, ThreadSet& threads);

    void report_waits() const;
    // Of the warps that have exited without a change that their warpgroup made.
    void report_skips() const;

  private:
    static int warpgroup_of(int warp);
    // Returns whether the pool has the registers.
    bool begin(const Change& change, int warp);
    void report_unlike(int pc, int warp, int other_pc) const;

    Cluster& cluster_;
    std::vector<std::vector<Change>> changes_; // by warpgroup
    std::vector<size_t> made_;                 // by warp: how many of those
    std::vector<int> spare_;                   // by block
    Parked waiting_;
};

} // namespace tlt
