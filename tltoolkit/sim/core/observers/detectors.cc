#include "detectors.h"

namespace tlt {

std::vector<std::unique_ptr<Observer>> make_observers(Cluster& cluster) {
    auto owned = std::make_unique<Clocks>(cluster);
    Clocks& clocks = *owned;
    std::vector<std::unique_ptr<Observer>> observers;
    observers.push_back(watch_ordering(cluster, std::move(owned)));
    observers.push_back(watch_races(cluster, clocks));
    observers.push_back(watch_barrier_use(cluster, clocks));
    // An access that acquires is itself judged by what its thread knew before.
    if (cluster.launch.program.has(Trait::orders)) {
        observers.push_back(watch_flags(cluster, clocks));
    }
    if (cluster.launch.program.has(Trait::async_proxy)) {
        observers.push_back(watch_accumulators(cluster, clocks));
    }
    return observers;
}

} // namespace tlt
