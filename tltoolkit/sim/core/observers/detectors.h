// The observers. `Ordering` keeps the clocks, which those after it read.
#pragma once

#include "fences.h"
#include "unset/marked_results.h"
#include "visits.h"

namespace tlt {

struct LaunchRecords {
    History history;
    Visits visits;
    MarkedResults marked_results;
    Cells flags; // what each flag in global memory passes on at the scope of the card
};

// What the threads of one cluster know.
struct Knowledge {
    explicit Knowledge(Cluster& cluster) : clocks(cluster, cluster.launch.records->history), fences(cluster, clocks) {}

    Clocks clocks;
    Fences fences;
    Past tickets = 0; // what the cluster would know if each of its atomics that changed something were an acquire
};

std::unique_ptr<Observer> watch_ordering(Cluster& cluster, std::unique_ptr<Knowledge> knowledge);
std::unique_ptr<Observer> watch_races(Cluster& cluster, const Clocks& clocks);
std::unique_ptr<Observer> watch_global_races(Cluster& cluster, const Knowledge& knowledge);
std::unique_ptr<Observer> watch_flags(Cluster& cluster, Knowledge& knowledge);
std::unique_ptr<Observer> watch_accumulators(Cluster& cluster, Clocks& clocks);
std::unique_ptr<Observer> watch_barrier_use(Cluster& cluster, const Clocks& clocks);
std::unique_ptr<Observer> watch_refills(Cluster& cluster, const Clocks& clocks);
std::unique_ptr<Observer> watch_map_use(Cluster& cluster, const Clocks& clocks);
std::unique_ptr<Observer> watch_early_accesses(Cluster& cluster, const Clocks& clocks);
std::unique_ptr<Observer> watch_lifetimes(Cluster& cluster, Clocks& clocks);
std::unique_ptr<Observer> watch_bounds(Cluster& cluster);
std::unique_ptr<Observer> watch_footprint(Cluster& cluster);
std::unique_ptr<Observer> watch_unset(Cluster& cluster);
std::unique_ptr<Observer> watch_repeated_arrivals(Cluster& cluster, const Clocks& clocks);
std::unique_ptr<Observer> watch_mbarrier_bytes(Cluster& cluster);

} // namespace tlt
