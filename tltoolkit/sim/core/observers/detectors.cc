#include "detectors.h"

#include "profile.h"

namespace tlt {

std::vector<std::unique_ptr<Observer>> make_observers(Cluster& cluster) {
    Launch& launch = cluster.launch;
    const Program& program = launch.program;
    if (!launch.records) {
        launch.records = std::make_shared<LaunchRecords>();
    }
    auto owned = std::make_unique<Knowledge>(cluster);
    Knowledge& knowledge = *owned;
    Clocks& clocks = knowledge.clocks;
    std::vector<std::unique_ptr<Observer>> observers;
    observers.push_back(watch_ordering(cluster, std::move(owned)));
    observers.push_back(watch_races(cluster, clocks));
    observers.push_back(watch_global_races(cluster, knowledge));
    observers.push_back(watch_barrier_use(cluster, clocks));
    observers.push_back(watch_unset(cluster));
    if (launch.blocks > 1 || program.has(Trait::bulk_store)) {
        observers.push_back(watch_lifetimes(cluster, clocks));
    }
    if (program.has(Trait::bulk_load)) {
        observers.push_back(watch_refills(cluster, clocks));
    }
    if (program.has(Trait::awaits_grids)) {
        observers.push_back(watch_early_accesses(cluster, clocks));
    }
    // An access that acquires is itself judged by what its thread knew before.
    if (program.has(Trait::orders)) {
        observers.push_back(watch_flags(cluster, knowledge));
    }
    if (program.has(Trait::async_proxy)) {
        observers.push_back(watch_accumulators(cluster, clocks));
        observers.push_back(watch_map_use(cluster, clocks));
    }
    observers.push_back(watch_repeated_arrivals(cluster, clocks));
    if (program.has(Trait::mbarrier)) {
        observers.push_back(watch_mbarrier_bytes(cluster));
    }
    if (launch.config.bounds.count != 0) {
        observers.push_back(watch_bounds(cluster));
    }
    if (launch.config.touched.count != 0) {
        observers.push_back(watch_footprint(cluster));
    }
    if (launch.config.profiles != 0) {
        observers.push_back(watch_profile(cluster));
    }
    return observers;
}

} // namespace tlt
