// Loads and stores, in every state space. Their numbers are the space and the size in bytes.
#include "families.h"
#include "transfers.h"

namespace tlt {
namespace {

Request plain_request(const Operation& operation, Use use) {
    const auto size = operation.number<u32>(1);
    return {operation.pc, use, operation.number<Space>(0), size, size};
}

// Words side by side are a row already.
void load_words(Cluster& cluster, const Operation& operation, const Request& request, const ThreadSet& threads) {
    for (const Warp warp : threads) {
        const Addresses addresses = cluster.registers.addresses(operation.rows.last(kAddressRows), warp.number);
        u32* const row = cluster.registers.target(operation.rows[0], warp.number);
        load_items(cluster, request, warp, addresses, reinterpret_cast<u8*>(row));
    }
}

// Rows: the results, then the address.
void load(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const Request request = plain_request(operation, Use::read);
    if (request.size == sizeof(u32)) {
        load_words(cluster, operation, request, threads);
    } else {
        Items items;
        for (const Warp warp : threads) {
            const Addresses addresses = cluster.registers.addresses(operation.rows.last(kAddressRows), warp.number);
            load_items(cluster, request, warp, addresses, items.bytes.data());
            items.to_rows(cluster.registers, operation.rows, warp, request.size);
        }
    }
}

// Lanes that store one sum to one place, each rounded in its own way, all store that of the first. A GPU keeps any one.
void settle_rounding(Items& items, u32 size, Lanes lanes, const Addresses& addresses, u32 alike) {
    for (u32 bit = 1; bit < kWarp; bit *= 2) {
        const auto repeats = [&](int lane) {
            return ((lane & bit & alike) != 0) & (addresses[lane] == addresses[lane ^ bit]);
        };
        for (const int lane : EachLane{lanes & lanes << bit & lanes_where(repeats)}) {
            std::memcpy(&items.bytes[size_t{size} * lane], &items.bytes[size_t{size} * (lane ^ bit)], size);
        }
    }
}

// Rows: the address, then the values. A third number may give the bits of a lane's number that the values were summed
// over.
void store(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const Request request = plain_request(operation, Use::write);
    const u32 alike = operation.numbers.size() > 2 ? operation.number<u32>(2) : 0;
    Items items;
    for (const Warp warp : threads) {
        const Addresses addresses = cluster.registers.addresses(operation.rows, warp.number);
        items.from_rows(cluster.registers, operation.rows.subspan(kAddressRows), warp.number, request.size);
        if (alike != 0) {
            settle_rounding(items, request.size, warp.lanes, addresses, alike);
        }
        store_items(cluster, request, warp, addresses, items.bytes.data());
    }
}

} // namespace

void define_loads(Definitions& all) {
    all.push_back({"load", load});
    all.push_back({"store", store});
}

} // namespace tlt
