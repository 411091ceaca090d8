// Atomics. Threads that share an address take turns, in order.
#include "families.h"
#include "transfers.h"
#include "updates.h"

namespace tlt {
namespace {

// Rows: the results, if any; the address; the operand; what a compare-and-swap stores.
// Numbers: the space, the size in bytes, the update, the element, and the count of the results.
void atomic(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const auto size = operation.number<u32>(1);
    const Request request{operation.pc, Use::update, operation.number<Space>(0), size, size};
    Reduction reduction{operation.number<Update>(2), operation.number<Element>(3)};
    const bool swaps = reduction.update == Update::cas;
    Cursor rows(operation.rows);
    const Words results = rows.take(operation.number(4));
    const Words address = rows.take(kAddressRows);
    const Words operand = rows.take((size + 3) / 4);

    Items operands;
    Items swapped;
    Items found;
    for (const Warp warp : threads) {
        operands.from_rows(cluster.registers, operand, warp.number, size);
        if (swaps) {
            swapped.from_rows(cluster.registers, rows.rest(), warp.number, size);
        }
        const Addresses addresses = cluster.registers.addresses(address, warp.number);
        Access access(request, warp.number);
        for (Lanes rest = warp.lanes; rest != 0; rest &= ~access.items) {
            cluster.memory.locate(access, addresses, rest);
            cluster.spin.note_read(access, addresses[first_lane(rest)]);
            reduction.flushes = access.space != Space::shared;
            access.changed = 0;
            with_size(size, [&](auto bytes) {
                for (const int lane : EachLane{access.items}) {
                    const size_t at = size_t{bytes} * lane;
                    std::memcpy(&found.bytes[at], access.at(lane), bytes);
                    reduction.apply(access.at(lane), &operands.bytes[at], bytes, swaps ? &swapped.bytes[at] : nullptr);
                    access.changed |= std::memcmp(&found.bytes[at], access.at(lane), bytes) != 0 ? kLaneBit[lane] : 0;
                }
            });
            if (access.changed != 0) {
                cluster.note_change(access.space);
            }
            cluster.tell(access);
        }
        if (!results.empty()) {
            found.to_rows(cluster.registers, results, warp, size);
        }
    }
    ++cluster.scheduler.progress;
}

} // namespace

void define_atomics(Definitions& all) { all.push_back({"atomic", atomic}); }

} // namespace tlt
