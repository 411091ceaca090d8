// The clusters of a launch, as many at once as the card holds.
//
// A cluster runs to its end if it can. The next starts when it has ended or waits on global memory, so most launches
// hold one at a time. Once no more can start, those go on whose polled words have changed, and failing that any that is
// not stuck.
//
// A cluster that is interrupted lets one guest run until that waits or is interrupted itself, and then goes on.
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
        bool is_interrupted = false;
        u64 changes_seen = 0; // of global memory, when it got stuck
    };

    void end_turn(Turn turn);
    void invite_guest();
    void choose_next();
    bool start_another();
    enum class Whom : u8 { with_news, also_interrupted, any };
    bool resume_another(Whom whom, int slot);

    u64 total_;
    u64 started_ = 0;
    std::vector<Resident> residents_;
    int direction_ = 1;
    Cluster* host_ = nullptr; // while a guest runs
    int last_guest_ = 0;      // its slot
};

} // namespace tlt
