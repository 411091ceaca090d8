// The one interface through which instructions tell what they do. They know no detector.
#pragma once

#include <memory>

#include "access.h"
#include "threads.h"

namespace tlt {

class Cluster;
struct Barrier;
struct Exchange;
struct Fetch;
struct Mbarrier;
struct Multiplication;
struct Operation;

// Watches one cluster at a time.
class Observer {
  public:
    virtual ~Observer() = default;

    virtual void started() {}
    virtual void stopped() {}
    // The last cluster of the launch has finished.
    virtual void launch_ended() {}
    virtual void exited(const ThreadSet& /*threads*/) {}

    // Before an instruction that is a `store` or is `watched`.
    virtual void runs(int /*pc*/, const ThreadSet& /*threads*/) {}

    // After the bytes have moved. Only observers that `watch` its space are told.
    virtual void accessed(const Access& /*access*/) {}
    virtual bool watches(Space /*space*/) const { return false; }
    virtual void reached(const Stretch& /*stretch*/) {}
    // Whether a wgmma's read for one warp of a warpgroup would tell nothing that the same read for the other has not.
    virtual bool are_in_step(int /*warp*/, int /*other*/) const { return true; }

    // Whole warps have met with all that they have loaded, as in a shuffle or a matrix instruction.
    virtual void converged(const ThreadSet& /*threads*/) {}
    virtual void synchronised(Warp /*warp*/) {}
    virtual void fenced(Fence /*fence*/, const ThreadSet& /*threads*/) {}
    virtual void acquired_map(int /*thread*/, u64 /*address*/) {}
    virtual void committed(Queue /*queue*/, const ThreadSet& /*threads*/) {}
    virtual void waited(Queue /*queue*/, const ThreadSet& /*threads*/, int /*groups_left_open*/) {}

    // Before the barrier has noted them.
    virtual void arrives(int /*pc*/, const Barrier& /*barrier*/, const ThreadSet& /*threads*/, u32 /*count*/) {}
    virtual void completed(const Barrier& /*barrier*/, const ThreadSet& /*waiting*/) {}

    virtual void arrived_in_cluster(const ThreadSet& /*threads*/) {}
    virtual void completed_in_cluster() {}
    virtual void passed_in_cluster(const ThreadSet& /*threads*/) {}

    virtual void initialised(const Mbarrier& /*mbarrier*/, int /*thread*/) {}
    virtual void uses(int /*pc*/, const Mbarrier& /*mbarrier*/, const ThreadSet& /*threads*/) {}
    virtual void signalled(const Mbarrier& /*mbarrier*/, const ThreadSet& /*threads*/, bool /*expects_bytes*/) {}
    // The phase will not end before what `unit` has begun for these threads has.
    virtual void awaits_unit(const Mbarrier& /*mbarrier*/, Unit /*unit*/, const ThreadSet& /*threads*/) {}
    virtual void delivered(const Mbarrier& /*mbarrier*/) {}
    virtual void phase_ended(const Mbarrier& /*mbarrier*/) {}
    virtual void tested(const Mbarrier& /*mbarrier*/, const ThreadSet& /*threads*/, bool /*passes*/) {}

    virtual void fenced_wgmma(const ThreadSet& /*threads*/) {}
    virtual void issued_wgmma(int /*pc*/, const ThreadSet& /*threads*/) {}

    // These tell how values flow, and only to the cluster's `tracer`. The first three come before the work is done.
    virtual void guards(int /*pc*/, const ThreadSet& /*threads*/) {}
    virtual void computes(const Operation& /*operation*/, const ThreadSet& /*threads*/) {}
    virtual void begins_copy() {}
    virtual void fetched(const Fetch& /*fetch*/) {}
    virtual void multiplied(const Multiplication& /*multiplication*/) {}
    // All are told of it whenever a shuffle reads a lane that takes no part.
    virtual void exchanged(const Exchange& /*exchange*/) {}
};

// Lanes of a warp have met in a shuffle, a vote or the like.
struct Exchange {
    const Parked& met;
    Warp warp;
    const PerLane<Lanes>& members; // whom each lane meets
    const PerLane<s32>* from;      // for a shuffle, the lane that each has read
};

// All the detectors, in the order in which they are to be told.
std::vector<std::unique_ptr<Observer>> make_observers(Cluster& cluster);

} // namespace tlt
