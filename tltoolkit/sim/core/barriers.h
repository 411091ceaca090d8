// The barriers of a block and of a cluster. A barrier counts the arrivals of whole warps, and does not wait for threads
// that have exited.
#pragma once

#include "enumerations.h"
#include "threads.h"

namespace tlt {

class Cluster;

constexpr u32 kBlockBarriers = 16;

struct Barrier {
    int block = 0;
    int number = 0;
    u32 count = 0; // of threads, or zero for the whole block
    Parked arrived;
    Parked waiting;
    u32 repeats = 0; // in threads: the earlier arrivals of warps that have come again
    int votes = 0;
    u32 opened = 0; // the time of the first arrival

    int index() const { return block * static_cast<int>(kBlockBarriers) + number; }
};

class Barriers {
  public:
    explicit Barriers(Cluster& cluster);
    void reset();

    // The instruction's last operation has its result in its first row, and its `Tally` as its first number.
    void arrive(int pc, const ThreadSet& threads, u32 number, u32 count, bool waits, const ThreadSet& votes);

    void arrive_in_cluster(int pc, const ThreadSet& threads);
    // Leaves those that go on.
    void wait_in_cluster(int pc, ThreadSet& threads);

    // Threads have exited, so others may have less to wait for.
    void retry();
    void report_waits() const;

    const std::vector<Barrier>& all() const { return barriers_; }
    const Parked& waiting_in_cluster() const { return cluster_waiting_; }

  private:
    void complete(Barrier& barrier);
    void complete_in_cluster();
    void join_in_cluster(int pc, const ThreadSet& threads, Parked& others);

    Cluster& cluster_;
    std::vector<Barrier> barriers_;
    ThreadSet cluster_arrived_;
    ThreadSet may_pass_;
    Parked cluster_waiting_;
    Parked cluster_arrivals_; // where they arrived
    Parked cluster_passes_;   // where they have passed since the last phase ended
};

} // namespace tlt
