// The one interface through which instructions tell what they do. They know no detector.
#pragma once

#include <memory>

#include "access.h"
#include "threads.h"

namespace tlt {

class Cluster;
struct Barrier;
struct Mbarrier;

// Watches one cluster at a time.
class Observer {
  public:
    virtual ~Observer() = default;

    virtual void started() {}
    virtual void stopped() {}
    virtual void exited(const ThreadSet& /*threads*/) {}

    // Before an instruction that is a `store` or is `watched`.
    virtual void runs(int /*pc*/, const ThreadSet& /*threads*/) {}

    // After the bytes have moved. Only observers that `watch` its space are told.
    virtual void accessed(const Access& /*access*/) {}
    virtual bool watches(Space /*space*/) const { return false; }
    // Whether a wgmma's read for one warp of a warpgroup would tell nothing that the same read for the other has not.
    virtual bool are_in_step(int /*warp*/, int /*other*/) const { return true; }

    // Whole warps have met with all that they have loaded, as in a shuffle or a matrix instruction.
    virtual void converged(const ThreadSet& /*threads*/) {}
    virtual void synchronised(Warp /*warp*/) {}
    virtual void fenced_proxy(const ThreadSet& /*threads*/) {}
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
};

// All the detectors, in the order in which they are to be told.
std::vector<std::unique_ptr<Observer>> make_observers(Cluster& cluster);

} // namespace tlt
