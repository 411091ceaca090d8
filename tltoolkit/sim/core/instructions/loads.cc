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

// Rows: the address, then the values.
void store(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const Request request = plain_request(operation, Use::write);
    Items items;
    for (const Warp warp : threads) {
        items.from_rows(cluster.registers, operation.rows.subspan(kAddressRows), warp.number, request.size);
        store_items(cluster, request, warp, cluster.registers.addresses(operation.rows, warp.number),
                    items.bytes.data());
    }
}

} // namespace

void define_loads(Definitions& all) {
    all.push_back({"load", load});
    all.push_back({"store", store});
}

} // namespace tlt
