// The clusters of a launch, as many at once as the card holds.
//
// A cluster runs to its end if it can. The next starts when it has ended or waits on global memory, so most launches
// hold one at a time. Once no more can start, those go on whose polled words have changed, and failing that any that is
// not stuck.
#pragma once

#include "cluster.h"

namespace tlt {

class Grid {
  public:
    explicit Grid(const tlt_launch& config);

    // Runs for a while, and returns whether all clusters have finished. Throws `Stop` as a cluster does.
    bool advance();
    // After a `Stop`.
    void abandon();

    Launch launch;
    u64 finished = 0;
    Cluster* current = nullptr;

  private:
    struct Resident {
        std::unique_ptr<Cluster> cluster;
        bool is_live = false;
        bool is_stuck = false;
        u64 changes_seen = 0; // of global memory, when it got stuck
    };

    void end_turn(Turn turn);
    void choose_next();
    bool start_another();
    bool resume_another(bool must_wait);

    u64 total_;
    u64 started_ = 0;
    std::vector<Resident> residents_;
    int direction_ = 1;
};

} // namespace tlt
