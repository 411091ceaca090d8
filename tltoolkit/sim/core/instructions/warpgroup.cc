// `wgmma`, with matrix descriptors in every swizzle mode. The product is made at once, warp by warp.
// Also `setmaxnreg`.
#include <optional>

#include "families.h"
#include "product.h"
#include "swizzle.h"
#include "transfers.h"

namespace tlt {
namespace {

constexpr u32 kCoreRows = 8;

// The fields of a matrix descriptor, in bytes.
struct Descriptor {
    explicit Descriptor(u64 word)
        : start(field(word, 0)), leading(field(word, 16)), stride(field(word, 32)),
          swizzle(std::array<u32, 4>{0, 128, 64, 32}[word >> 62]), origin(swizzle == 0 ? 0 : (word >> 49 & 7) * 128) {}

    static u32 field(u64 word, int shift) { return (word >> shift & 0x3FFF) * kChunkBytes; }

    // A line runs in the direction in which elements are neighbours.
    u32 line_start(u32 line, bool is_k_major) const {
        return start + line / kCoreRows * (is_k_major || swizzle != 0 ? stride : leading) + line % kCoreRows * pitch();
    }

    u32 address(u32 line, u32 byte, bool is_k_major) const {
        const u32 along = (byte >> std::countr_zero(pitch())) * (is_k_major || swizzle != 0 ? leading : stride);
        return swizzled(line + along + (byte & (pitch() - 1)) - origin, swizzle) + origin;
    }

    u32 pitch() const { return std::max(swizzle, kChunkBytes); }

    u32 start;
    u32 leading;
    u32 stride;
    u32 swizzle;
    u32 origin;
};

// A or B in shared memory. Rows: the descriptor. Numbers: the element, whether neighbours lie along K, and K.
struct SharedMatrix {
    SharedMatrix(Cursor& numbers, Cursor& all_rows)
        : element(numbers.next<Element>()), is_k_major(numbers.next<bool>()), k(numbers.next<u32>()),
          rows(all_rows.take(2)) {}

    u64 descriptor(const Registers& registers, int warp) const {
        return u64{registers[rows[1]].of(warp)[0]} << 32 | registers[rows[0]].of(warp)[0];
    }

    // Brings `count` rows from `first` into `Launch::tile`, as they lie.
    void fetch(Cluster& cluster, int pc, int warp, u32 first, u32 count) const {
        const Descriptor layout(descriptor(cluster.registers, warp));
        const u32 size = bits_of(element) / 8;
        const u32 lines = is_k_major ? count : k;
        const u32 line_chunks = (is_k_major ? k : count) * size / kChunkBytes;
        const u32 chunks = lines * line_chunks;
        std::vector<u32>& addresses = cluster.launch.offsets;
        addresses.resize(size_t{chunks} + kWarp);
        const u32 first_line = is_k_major ? first : 0;
        const u32 first_byte = is_k_major ? 0 : first * size;
        for (u32 line = 0; line < lines; ++line) {
            const u32 start = layout.line_start(first_line + line, is_k_major);
            for (u32 chunk = 0; chunk < line_chunks; ++chunk) {
                addresses[line * line_chunks + chunk] =
                    layout.address(start, first_byte + chunk * kChunkBytes, is_k_major);
            }
        }
        static constexpr LaneMap kFirstLane{};
        const Request request{pc, Use::read, Space::shared, kChunkBytes, kChunkBytes, Unit::wgmma, 0, &kFirstLane};
        cluster.trace(&Observer::begins_copy);
        cluster.launch.tile.resize(size_t{chunks} * kChunkBytes);
        for (u32 at = 0; at < chunks; at += kWarp) {
            const Warp items{warp, first_lanes(static_cast<int>(chunks - at))};
            const Addresses some{per_lane<u32>([&](int item) { return addresses[at + item]; }), {}};
            load_items(cluster, request, items, some, &cluster.launch.tile[size_t{at} * kChunkBytes]);
        }
    }

    Fetch as_fetched(bool is_left, Words order) const { return {is_left, element, is_k_major, k, order}; }

    // What was fetched, as A.
    double* decode_left(const Launch& launch, Aligned<double>& matrix, Aligned<double>& scratch) const {
        const size_t count = launch.tile.size() * 8 / bits_of(element);
        double* const values = (is_k_major ? matrix : scratch).resize(count);
        decode_in_order(element, launch.tile, values);
        if (!is_k_major) {
            arrange(values, 1, count / k, count / k, k, kInOrder, matrix.resize(count));
        }
        return matrix.data();
    }

    // What was fetched, as B, with each eight of its columns in the accumulator's order.
    void decode_right(const Launch& launch, Words order, Aligned<double>& matrix, Aligned<double>& scratch) const {
        const size_t count = launch.tile.size() * 8 / bits_of(element);
        const size_t n = count / k;
        decode_in_order(element, launch.tile, scratch.resize(count));
        arrange(scratch.data(), is_k_major ? 1 : n, is_k_major ? k : 1, k, n, order, matrix.resize(count));
    }

    static constexpr std::array<s32, kCoreRows> kInOrder{0, 1, 2, 3, 4, 5, 6, 7};

    static void arrange(const double* __restrict from, size_t row_step, size_t column_step, size_t rows, size_t columns,
                        Words order, double* __restrict to) {
        std::array<size_t, kCoreRows> steps;
        std::ranges::transform(order, steps.begin(), [&](size_t column) { return column * column_step; });
        for (size_t left = 0; left < columns; left += kCoreRows) {
            for (size_t row = 0; row < rows; ++row) {
                for (size_t at = 0; at < kCoreRows; ++at) {
                    to[row * columns + left + at] = from[row * row_step + left * column_step + steps[at]];
                }
            }
        }
    }

    Element element;
    bool is_k_major;
    u32 k;
    Words rows;
};

// Rows and numbers: a `Product` of one warp, the fragments D and C, whether A is in registers, A, B, a `Sparsity`,
// a row that says whether to add C, whether to negate the product, and the order of eight columns.
void multiply_in_warpgroup(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    Cursor numbers(operation.numbers);
    Cursor rows(operation.rows);
    const Product product(numbers);
    const Fragment d(numbers, rows);
    const Fragment c(numbers, rows);
    const auto held_a = numbers.next<bool>() ? std::optional(Fragment(numbers, rows)) : std::nullopt;
    const auto shared_a = held_a ? std::nullopt : std::optional(SharedMatrix(numbers, rows));
    const SharedMatrix b(numbers, rows);
    const Sparsity sparsity(numbers, rows);
    Registers& registers = cluster.registers;
    const Registers::Row accumulates = registers[rows.next()];
    const bool negates = numbers.next<bool>();
    const Words order = numbers.take(kCoreRows);

    cluster.tell(&Observer::issued_wgmma, operation.pc, threads);
    auto& [lefts, rights, sums, scratch] = cluster.launch.matrices;
    u64 b_descriptor = 0;
    for (const Warp each : threads) {
        const int warp = each.number;
        double* left = nullptr;
        if (held_a) {
            left = held_a->read(registers, warp, lefts, scratch);
        } else if (shared_a) {
            shared_a->fetch(cluster, operation.pc, warp, warp % kWarpgroupWarps * product.m, product.m);
            cluster.trace(&Observer::fetched, shared_a->as_fetched(true, SharedMatrix::kInOrder));
            left = shared_a->decode_left(cluster.launch, lefts, scratch);
        }
        if (negates) {
            std::for_each_n(left, product.m * product.k, [](double& value) { value = -value; });
        }
        // Each warp reads B for itself. That is not done again where it would give the same values and tell the same.
        const bool is_new = warp % kWarpgroupWarps == 0 || b.descriptor(registers, warp) != b_descriptor;
        if (is_new || !cluster.are_in_step(warp - 1, warp)) {
            b.fetch(cluster, operation.pc, warp, 0, product.n);
            cluster.trace(&Observer::fetched, b.as_fetched(false, order));
        }
        if (is_new) {
            b.decode_right(cluster.launch, order, rights, scratch);
            b_descriptor = b.descriptor(registers, warp);
        }
        double* sum = sums.resize(c.size());
        const bool adds = accumulates.of(warp)[0] != 0;
        if (adds) {
            c.read(registers, warp, sums, scratch);
        } else {
            std::fill_n(sum, c.size(), 0.0);
        }
        const auto rows_of_b = sparsity.read(cluster, operation.pc, warp, left);
        product.add(left, rows_of_b, rights.data(), sum, true);
        tell_product(cluster, {warp, product, held_a ? &*held_a : nullptr, nullptr, adds ? &c : nullptr, d, rows_of_b,
                               left, rights.data()});
        d.write(registers, warp, sum, product.saturates, scratch);
    }
}

void fence_wgmma(Cluster& cluster, const Operation& /*operation*/, ThreadSet& threads) {
    cluster.tell(&Observer::fenced_wgmma, threads);
}

// Numbers: the count, whether it is an increase, and the count at entry.
void change_registers(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.warps.register_pool.change(
        {operation.pc, operation.number(0), operation.number<bool>(1), operation.number(2)}, threads);
}

} // namespace

void define_warpgroup(Definitions& all) {
    all.push_back({"wgmma", multiply_in_warpgroup});
    all.push_back({"fence_wgmma", fence_wgmma});
    all.push_back({"setmaxnreg", change_registers, kDiverts});
}

} // namespace tlt
