#include "lanewise.h"

namespace tlt {

[[gnu::noinline]] void add_lanewise(Definitions& all, std::string_view name, const char* type, Handler run, int results,
                                    int sources) {
    all.push_back({std::string(name) + "." + type, run, false, results, sources});
}

} // namespace tlt
