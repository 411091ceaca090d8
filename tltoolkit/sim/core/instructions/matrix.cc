// `mma`, and the moves behind `ldmatrix`, `stmatrix` and `movmatrix`. All are for whole warps.
#include "families.h"
#include "product.h"
#include "transfers.h"

namespace tlt {
namespace {

// Rows and numbers: a `Product`, the fragments D, A, B and C, and a `Sparsity`.
// Where a warp runs several products, the tables hold one matrix after another.
void multiply_in_warp(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    Cursor numbers(operation.numbers);
    Cursor rows(operation.rows);
    const Product product(numbers);
    const Fragment d(numbers, rows);
    const Fragment a(numbers, rows);
    const Fragment b(numbers, rows);
    const Fragment c(numbers, rows);
    const Sparsity sparsity(numbers, rows);
    const size_t products = c.size() / (product.m * product.n);
    Registers& registers = cluster.registers;
    auto& [lefts, rights, sums, scratch] = cluster.launch.matrices;
    for (const Warp warp : threads) {
        const double* left = a.read(registers, warp.number, lefts, scratch);
        const double* right = b.read(registers, warp.number, rights, scratch);
        double* sum = c.read(registers, warp.number, sums, scratch);
        const auto rows_of_b = sparsity.read(cluster, operation.pc, warp.number, left);
        for (size_t each = 0; each < products; ++each) {
            product.add(left + each * product.m * product.k, rows_of_b, right + each * product.k * product.n,
                        sum + each * product.m * product.n, a.element != Element::f64);
        }
        tell_product(cluster, {warp.number, product, &a, &b, &c, d, rows_of_b, left, right});
        d.write(registers, warp.number, sum, product.saturates, scratch);
    }
}

// The first lanes each give the address of a chunk. Those chunks, side by side, are the words of the registers.
// Numbers: the space, and for each of 32 chunks the lane whose access it counts as.
struct Chunks {
    Chunks(const Operation& operation, Use use)
        : holders(per_lane<u8>([&](int chunk) { return operation.number(1 + chunk); })),
          request{operation.pc, use, operation.number<Space>(0), kChunkBytes, kChunkBytes, Unit::thread, 0, &holders},
          registers(operation.rows.size() - kAddressRows),
          items(first_lanes(static_cast<int>(registers * kRegisterBytes / kChunkBytes))) {}

    static constexpr size_t kRegisterBytes = sizeof(PerLane<u32>);

    LaneMap holders;
    Request request;
    size_t registers;
    Lanes items;
};

// Rows: the results, then the address.
void load_chunks(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const Chunks chunks(operation, Use::read);
    Items items;
    for (const Warp warp : threads) {
        const Addresses addresses = cluster.registers.addresses(operation.rows.last(kAddressRows), warp.number);
        load_items(cluster, chunks.request, {warp.number, chunks.items}, addresses, items.bytes.data());
        for (size_t at = 0; at < chunks.registers; ++at) {
            u32* target = cluster.registers.target(operation.rows[at], warp.number);
            std::memcpy(target, &items.bytes[at * Chunks::kRegisterBytes], Chunks::kRegisterBytes);
        }
    }
}

// Rows: the address, then the values.
void store_chunks(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const Chunks chunks(operation, Use::write);
    Items items;
    for (const Warp warp : threads) {
        for (size_t at = 0; at < chunks.registers; ++at) {
            const u32* source = cluster.registers[operation.rows[kAddressRows + at]].of(warp.number);
            std::memcpy(&items.bytes[at * Chunks::kRegisterBytes], source, Chunks::kRegisterBytes);
        }
        const Addresses addresses = cluster.registers.addresses(operation.rows, warp.number);
        store_items(cluster, chunks.request, {warp.number, chunks.items}, addresses, items.bytes.data());
    }
}

// Numbers: for each of the 64 halves of a warp's register, the half that it is taken from.
void permute_halves(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    for (const Warp warp : threads) {
        const u32* words = cluster.registers[operation.rows[1]].of(warp.number);
        const auto half = [&](int at) {
            const auto source = operation.number<u32>(at);
            return words[source / 2] >> 16 * (source % 2) & 0xFFFF;
        };
        const auto moved = per_lane<u32>([&](int lane) { return half(2 * lane) | half(2 * lane + 1) << 16; });
        cluster.registers.write(operation.rows[0], warp, moved);
    }
}

} // namespace

void define_matrix(Definitions& all) {
    all.push_back({"mma", multiply_in_warp});
    all.push_back({"load_chunks", load_chunks});
    all.push_back({"store_chunks", store_chunks});
    all.push_back({"permute_halves", permute_halves, false, 1, 1});
}

} // namespace tlt
