#include "interface.h"

#include <cfenv>

#include "grid.h"

struct tlt_run {
    tlt_launch config;
    std::unique_ptr<tlt::Grid> grid;
    std::string answer;
};

namespace tlt {
namespace {

// The host may have set another rounding, or to flush subnormal numbers. It gets that back.
class DefaultArithmetic {
  public:
    DefaultArithmetic() {
        std::fegetenv(&hosts_);
        std::fesetenv(FE_DFL_ENV);
    }
    DefaultArithmetic(const DefaultArithmetic&) = delete;
    DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
    ~DefaultArithmetic() { std::fesetenv(&hosts_); }

  private:
    std::fenv_t hosts_{};
};

std::string numbered(const char* name, std::span<const char* const> members) {
    std::string text = std::string("\"") + name + "\":{";
    for (size_t at = 0; at < members.size(); ++at) {
        text.append(at == 0 ? "" : ",").append(Field(members[at], at).json);
    }
    return text + "},";
}

std::string describe() {
    std::string text = json_object({{"sources", TLT_SOURCES_DIGEST}});
    text.back() = ',';
    text += numbered("spaces", kSpaceNames) + numbered("elements", kElementNames) + numbered("updates", kUpdateNames);
    text += numbered("roundings", kRoundingNames) + numbered("tallies", kTallyNames) + numbered("queues", kQueueNames);
    text += numbered("fences", kFenceNames) + numbered("traits", kTraitNames) + "\"operations\":[";
    for (const Definition& each : definitions()) {
        text += json_object({{"name", each.name.c_str()}, {"results", each.results}, {"sources", each.sources}}) + ",";
    }
    text.back() = ']';
    return text + "}";
}

const char* advance(Grid& grid) {
    try {
        return grid.advance() ? "finished" : "running";
    } catch (const Stop&) {
        grid.abandon();
        return "stopped";
    }
}

} // namespace
} // namespace tlt

const char* tlt_describe() {
    static const std::string text = tlt::describe();
    return text.c_str();
}

int tlt_vector_level() {
#ifdef __x86_64__
    const bool has_level_3 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                             __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
    const bool has_level_4 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                             __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
                             __builtin_cpu_supports("avx512vl");
    if (has_level_3) {
        return has_level_4 ? 4 : 3;
    }
#endif
    return 0;
}

tlt_run* tlt_start(const tlt_launch* launch) {
    try {
        return std::make_unique<tlt_run>(tlt_run{*launch, nullptr, {}}).release();
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

const char* tlt_advance(tlt_run* run) {
    const tlt::DefaultArithmetic arithmetic;
    try {
        if (!run->grid) {
            run->grid = std::make_unique<tlt::Grid>(run->config);
        }
        tlt::Grid& grid = *run->grid;
        const char* state = tlt::advance(grid);
        run->answer = tlt::json_object({{"state", state},
                                        {"steps", grid.launch.steps},
                                        {"work", grid.launch.work},
                                        {"clusters", grid.finished},
                                        grid.launch.events.take()});
    } catch (const std::bad_alloc&) {
        return R"({"state":"out_of_memory"})";
    } catch (const std::exception& error) {
        run->answer = tlt::json_object({{"state", "bug"}, {"what", error.what()}});
    }
    return run->answer.c_str();
}

uint8_t* tlt_locate(tlt_run* run, int thread, uint64_t address, uint64_t* room) {
    const std::span<uint8_t> bytes = run->grid->current->memory.peek(address, thread);
    *room = bytes.size();
    return bytes.data();
}

void tlt_undo(tlt_run* run) {
    if (run->grid) {
        run->grid->launch.global.undo();
    }
}

void tlt_free(tlt_run* run) { const std::unique_ptr<tlt_run> owned(run); }
