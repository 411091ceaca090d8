// The observer behind `--profile`. It needs no clocks.
#pragma once

#include "../observer.h"

namespace tlt {

std::unique_ptr<Observer> watch_profile(Cluster& cluster);

} // namespace tlt
