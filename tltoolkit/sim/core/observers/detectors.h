// The observers. `Ordering` keeps the clocks, which those after it read.
#pragma once

#include "clocks.h"

namespace tlt {

std::unique_ptr<Observer> watch_ordering(Cluster& cluster, std::unique_ptr<Clocks> clocks);
std::unique_ptr<Observer> watch_races(Cluster& cluster, const Clocks& clocks);
std::unique_ptr<Observer> watch_flags(Cluster& cluster, Clocks& clocks);
std::unique_ptr<Observer> watch_accumulators(Cluster& cluster, Clocks& clocks);
std::unique_ptr<Observer> watch_barrier_use(Cluster& cluster, const Clocks& clocks);

} // namespace tlt
