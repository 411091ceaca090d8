// Operations that compute one value from others, lane by lane.
//
// The function runs for all lanes of a warp, active or not, so it must be defined for any bits.
#pragma once

#include <utility>

#include "../cluster.h"
#include "families.h"

namespace tlt {

template <typename T> constexpr int kRowsOf = sizeof(T) == sizeof(u64) ? 2 : 1;

template <typename T> T value_in(const u32* const* rows, int lane) {
    if constexpr (kRowsOf<T> == 2) {
        return std::bit_cast<T>(u64{rows[1][lane]} << 32 | rows[0][lane]);
    } else {
        return std::bit_cast<T>(rows[0][lane]);
    }
}

template <typename Function, typename Result, typename... Sources> struct Lanewise {
    static constexpr int kSourceRows = (kRowsOf<Sources> + ...);

    static void run(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
        Registers& registers = cluster.registers;
        std::array<Registers::Row, kSourceRows> sources;
        for (int at = 0; at < kSourceRows; ++at) {
            sources[at] = registers[operation.rows[kRowsOf<Result> + at]];
        }
        u32* const low = registers.target(operation.rows[0]);
        u32* const high = registers.target(operation.rows[kRowsOf<Result> - 1]);
        for (const auto [warp, lanes] : threads) {
            std::array<const u32*, kSourceRows> rows;
            for (int at = 0; at < kSourceRows; ++at) {
                rows[at] = sources[at].of(warp);
            }
            std::array<PerLane<u32>, kRowsOf<Result>> words;
            for (int lane = 0; lane < kWarp; ++lane) {
                const Result result = compute(rows.data(), lane, std::index_sequence_for<Sources...>{});
                if constexpr (kRowsOf<Result> == 2) {
                    words[0][lane] = static_cast<u32>(std::bit_cast<u64>(result));
                    words[1][lane] = static_cast<u32>(std::bit_cast<u64>(result) >> 32);
                } else if constexpr (std::is_same_v<Result, bool>) {
                    words[0][lane] = result ? 1 : 0;
                } else {
                    words[0][lane] = std::bit_cast<u32>(result);
                }
            }
            blend(low + ptrdiff_t{warp} * kWarp, lanes, words[0]);
            if constexpr (kRowsOf<Result> == 2) {
                blend(high + ptrdiff_t{warp} * kWarp, lanes, words[1]);
            }
        }
    }

    static constexpr int first_row(size_t source) {
        constexpr std::array widths{kRowsOf<Sources>...};
        int row = 0;
        for (size_t before = 0; before < source; ++before) {
            row += widths[before];
        }
        return row;
    }

    template <size_t... kSource>
    [[gnu::always_inline, gnu::flatten]] static Result compute(const u32* const* rows, int lane,
                                                               std::index_sequence<kSource...> /*sources*/) {
        return Function{}(value_in<Sources>(rows + std::integral_constant<int, first_row(kSource)>{}, lane)...);
    }
};

// Such as `s32` or `f64`.
template <typename T> constexpr const char* name_of() {
    if constexpr (std::is_floating_point_v<T>) {
        return kRowsOf<T> == 2 ? "f64" : "f32";
    } else if constexpr (std::is_signed_v<T>) {
        return kRowsOf<T> == 2 ? "s64" : "s32";
    } else {
        return kRowsOf<T> == 2 ? "u64" : "u32";
    }
}

void add_lanewise(Definitions& all, std::string_view name, const char* type, Handler run, int results, int sources);

template <typename Function, typename Result, typename First, typename... Rest>
void define_as(Definitions& all, std::string_view name, Result (Function::* /*call*/)(First, Rest...) const) {
    using Operation = Lanewise<Function, Result, First, Rest...>;
    add_lanewise(all, name, name_of<First>(), Operation::run, kRowsOf<Result>, Operation::kSourceRows);
}

// Defines `name.T`, where T is the type of the lambda's first parameter.
template <typename Function> void lanewise(Definitions& all, std::string_view name, Function /*function*/) {
    define_as(all, name, &Function::operator());
}

} // namespace tlt
