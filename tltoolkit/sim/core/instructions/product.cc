#include "product.h"

#include "../numbers.h"

namespace tlt {
namespace {

// Calls `visit(bits, decode)`, where `bits` is a constant and `decode(word)` gives the element at the word's low end.
template <typename Visit> void with_decoder(Element element, Visit visit) {
    const auto of = [&]<int kBits>(auto decode) { visit(std::integral_constant<int, kBits>{}, decode); };
    switch (element) {
    case Element::s4:
        return of.template operator()<4>([](u32 word) { return static_cast<s32>(word << 28) >> 28; });
    case Element::u4:
        return of.template operator()<4>([](u32 word) { return static_cast<s32>(word & 0xF); });
    case Element::s8:
        return of.template operator()<8>([](u32 word) { return static_cast<s32>(word << 24) >> 24; });
    case Element::u8:
        return of.template operator()<8>([](u32 word) { return static_cast<s32>(word & 0xFF); });
    case Element::e4m3:
        return of.template operator()<8>([](u32 word) { return E4m3::widen(word); });
    case Element::e5m2:
        return of.template operator()<8>([](u32 word) { return E5m2::widen(word); });
    case Element::f16:
        return of.template operator()<16>([](u32 word) { return F16::widen(word); });
    case Element::bf16:
        return of.template operator()<16>([](u32 word) { return Bf16::widen(word); });
    case Element::tf32:
        return of.template operator()<32>([](u32 word) { return Tf32::widen(word >> Tf32::kDroppedBits); });
    case Element::f32:
        return of.template operator()<32>([](u32 word) { return as_float(word); });
    case Element::s32:
        return of.template operator()<32>([](u32 word) { return static_cast<s32>(word); });
    default:
        throw std::logic_error("a matrix has a type that the core cannot read");
    }
}

void permute(const double* __restrict from, Words table, size_t run, double* __restrict to) {
    constexpr size_t kLongRun = 4;
    const s32* __restrict sources = table.data();
    if (run == kLongRun) {
        for (size_t at = 0; at < table.size(); ++at) {
            std::memcpy(to + at * kLongRun, from + sources[at], kLongRun * sizeof(double));
        }
        return;
    }
    for (size_t at = 0; at < table.size(); ++at) {
        to[at] = from[sources[at]];
    }
}

// How many values of a warp lie in so many rows.
size_t values_in(size_t rows, Element element) { return rows * kWarp * 32 >> std::countr_zero<u32>(bits_of(element)); }

[[gnu::always_inline]] inline PerLane<u32> encode(Element element, const double* values, bool saturates) {
    if (element == Element::f32) {
        return per_lane<u32>([&](int lane) { return bits(canonical(static_cast<float>(values[lane] + 0.0))); });
    }
    if (element == Element::f16) {
        const auto half = [&](int at) { return F16::narrow(to_odd(values[at] + 0.0)); };
        return per_lane<u32>([&](int lane) { return half(lane) | half(kWarp + lane) << 16; });
    }
    const double limit = saturates ? 0x1p31 : 0x1p62;
    return per_lane<u32>(
        [&](int lane) { return static_cast<s64>(std::min(std::max(-limit, values[lane]), limit - 1)); });
}

// Where a product is exact, fusing it changes nothing, and is only done if it is fast.
template <bool kIsExact> double multiply_add(double a, double b, double sum) {
#ifndef FP_FAST_FMA
    if constexpr (kIsExact) {
        return a * b + sum;
    }
#endif
    return std::fma(a, b, sum);
}

constexpr size_t kTileColumns = 8;

// As many rows as keep the vector units busy and fit their registers.
#ifdef __AVX512F__
constexpr size_t kTileRows = 8;
#else
constexpr size_t kTileRows = 4;
#endif

template <bool kIsExact, typename RowOfB>
void add_tiles(const Product& product, const double* __restrict a, RowOfB row_of_b, const double* __restrict b,
               double* __restrict d) {
    const auto [m, n, k, saturates] = product;
    for (size_t left = 0; left < n; left += kTileColumns) {
        for (size_t top = 0; top < m; top += kTileRows) {
            std::array<std::array<double, kTileColumns>, kTileRows> sums;
            for (size_t row = 0; row < kTileRows; ++row) {
                std::memcpy(sums[row].data(), d + (top + row) * n + left, sizeof sums[row]);
            }
            for (size_t step = 0; step < k; ++step) {
                for (size_t row = 0; row < kTileRows; ++row) {
                    const size_t at = (top + row) * k + step;
                    const double* from_b = b + row_of_b(at, step) * n + left;
#pragma omp simd
                    for (size_t column = 0; column < kTileColumns; ++column) {
                        sums[row][column] = multiply_add<kIsExact>(a[at], from_b[column], sums[row][column]);
                    }
                }
            }
            for (size_t row = 0; row < kTileRows; ++row) {
                std::memcpy(d + (top + row) * n + left, sums[row].data(), sizeof sums[row]);
            }
        }
    }
}

} // namespace

double* Fragment::read(const Registers& registers, int warp, Aligned<double>& matrix, Aligned<double>& scratch) const {
    double* const values = scratch.resize(values_in(rows.size(), element));
    if (element == Element::f64) {
        for (size_t at = 0; at < rows.size() / 2; ++at) {
            const u32* low = registers[rows[2 * at]].of(warp);
            const u32* high = registers[rows[2 * at + 1]].of(warp);
            for (int lane = 0; lane < kWarp; ++lane) {
                values[at * kWarp + lane] = std::bit_cast<double>(u64{high[lane]} << 32 | low[lane]);
            }
        }
    } else {
        with_decoder(element, [&](auto width, auto decode) {
            double* next = values;
            for (const s32 row : rows) {
                const u32* words = registers[row].of(warp);
                for (int shift = 0; shift < 32; shift += width, next += kWarp) {
                    for (int lane = 0; lane < kWarp; ++lane) {
                        next[lane] = decode(words[lane] >> shift);
                    }
                }
            }
        });
    }
    permute(values, table, run, matrix.resize(size()));
    return matrix.data();
}

void Fragment::write(Registers& registers, int warp, const double* matrix, bool saturates,
                     Aligned<double>& scratch) const {
    permute(matrix, table, run, scratch.resize(size()));
    for (size_t at = 0; at < rows.size(); ++at) {
        const double* values = scratch.data() + values_in(at, element) / kWarp * kWarp;
        const auto half = [&](int lane) { return std::bit_cast<u64>(values[lane]) >> 32 * (at % 2); };
        registers.write(rows[at], {warp, kAllLanes},
                        element == Element::f64 ? per_lane<u32>(half) : encode(element, values, saturates));
    }
}

void decode_in_order(Element element, std::span<const u8> bytes, double* __restrict values) {
    with_decoder(element, [&](auto width, auto decode) {
        constexpr size_t kPerWord = 32 / width();
        for (size_t word = 0; word < bytes.size() / sizeof(u32); ++word) {
            for (size_t at = 0; at < kPerWord; ++at) {
                values[word * kPerWord + at] = decode(load_as<u32>(&bytes[word * sizeof(u32)]) >> at * width());
            }
        }
    });
}

std::span<const u32> Sparsity::read(Cluster& cluster, int pc, int warp, const double* a) const {
    constexpr size_t kChoices = 4;
    const u32* words = cluster.registers[metadata].of(warp);
    std::vector<u32>& rows_of_b = cluster.launch.offsets;
    Events& events = cluster.launch.events;
    rows_of_b.resize(places.size());
    for (size_t at = 0; at < places.size(); ++at) {
        const u32 index = (words[places[at] / 32] >> places[at] % 32) % kChoices;
        rows_of_b[at] = choices[at * kChoices % choices.size() + index];
        const int bit = places[at] % 32 / 4 * 4;
        const u32 pair = words[places[at] / 32] >> bit & 0xF;
        if ((valid >> pair & 1) == 0 && std::abs(a[at]) > 0 && events.is_new("bad_metadata", pc, 0)) {
            events.add("bad_metadata", {{"pc", pc},
                                        {"thread", warp * kWarp + places[at] / 32},
                                        {"bit", bit},
                                        {"value", pair},
                                        {"valid", valid}});
        }
    }
    return rows_of_b;
}

void Product::add(const double* a, std::span<const u32> rows_of_b, const double* b, double* d, bool is_exact) const {
    const auto dense = [](size_t /*at*/, size_t step) { return step; };
    if (!rows_of_b.empty()) {
        add_tiles<true>(*this, a, [&](size_t at, size_t /*step*/) { return rows_of_b[at]; }, b, d);
    } else if (is_exact) {
        add_tiles<true>(*this, a, dense, b, d);
    } else {
        add_tiles<false>(*this, a, dense, b, d);
    }
}

} // namespace tlt
