// cp.async, st.async and bulk copies. The bytes move at once; for observers a copy lasts until it is waited for.
#include "bulk.h"
#include "families.h"
#include "transfers.h"

namespace tlt {
namespace {

// Rows: the two addresses, and how many bytes to read. The rest are zero. Numbers: the size.
void copy(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const auto size = operation.number<u32>(0);
    const Request load{operation.pc, Use::read, Space::global, size, size, Unit::copy};
    const Request store{operation.pc, Use::write, Space::shared, size, size, Unit::copy};
    Items items;
    for (const Warp warp : threads) {
        const Addresses sources = cluster.registers.addresses(operation.rows.subspan(kAddressRows), warp.number);
        const u32* counts = cluster.registers[operation.rows.back()].of(warp.number);
        const Lanes whole = warp.lanes & lanes_where([&](int lane) { return counts[lane] >= size; });
        cluster.trace(&Observer::begins_copy);
        load_items(cluster, load, {warp.number, whole}, sources, items.bytes.data());
        for (const int lane : EachLane{warp.lanes & ~whole}) {
            u8* item = &items.bytes[size_t{size} * lane];
            std::memset(item, 0, size);
            if (Request part = load; counts[lane] != 0) {
                part.size = counts[lane];
                const int thread = warp.number * kWarp + lane;
                std::memcpy(item, cluster.memory.locate(part, sources[lane], thread).bytes, part.size);
                cluster.tell(&Observer::reached, Stretch{part, thread, sources[lane], false, s64{size} * lane});
            }
        }
        store_items(cluster, store, warp, cluster.registers.addresses(operation.rows, warp.number), items.bytes.data());
    }
}

// Rows: the address, the values, the mbarrier's address. Numbers: the space and the size.
void store_and_signal(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const auto space = operation.number<Space>(0);
    const auto size = operation.number<u32>(1);
    const auto store = [&](Mbarrier& mbarrier, const ThreadSet& those) {
        const Request request{operation.pc, Use::write, space, size, size, Unit::mbarrier, mbarrier.number};
        Items items;
        for (const Warp warp : those) {
            items.from_rows(cluster.registers, operation.rows.subspan(kAddressRows), warp.number, size);
            store_items(cluster, request, warp, cluster.registers.addresses(operation.rows, warp.number),
                        items.bytes.data());
        }
        cluster.tell(&Observer::signalled, mbarrier, those, true);
        cluster.mbarriers.deliver(operation.pc, mbarrier, s64{size} * those.count());
    };
    cluster.mbarriers.each(operation.pc, space, cluster.registers, operation.rows.last(kAddressRows), threads, store);
}

// Rows: the two addresses, the size, and a `Delivery`.
// Numbers: the two spaces, whether it is multicast, the update and the element.
void bulk_copy(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    Cursor rows(operation.rows);
    const Words to = rows.take(kAddressRows);
    const Words from = rows.take(kAddressRows);
    const Registers::Row sizes = cluster.registers[rows.next()];
    const auto target_space = operation.number<Space>(0);
    const bool is_from_shared = operation.number<Space>(1) != Space::global;
    Launch& launch = cluster.launch;
    threads.each_thread([&](int thread) {
        const u32 size = sizes[thread];
        const u64 source = cluster.registers.address(from, thread);
        const u64 target = cluster.registers.address(to, thread);
        if (size == 0) {
            return;
        }
        // One side is shared memory. Checking it first keeps a wild size from being allocated.
        const Space shared_space = is_from_shared ? Space::shared : target_space;
        cluster.memory.locate({operation.pc, Use::read, shared_space, size, kChunkBytes},
                              is_from_shared ? source : target, thread);
        launch.tile.resize(size);
        launch.offsets.resize(size / kChunkBytes);
        for (size_t chunk = 0; chunk < launch.offsets.size(); ++chunk) {
            launch.offsets[chunk] = chunk * kChunkBytes;
        }
        BulkCopy bulk(cluster, operation, thread);
        if (target_space != Space::global) {
            bulk.deliver_by(rows.rest(), target_space, operation.number<bool>(2), is_from_shared);
        }
        if (is_from_shared) {
            bulk.read_shared(source, kChunkBytes);
        } else {
            bulk.read_global(source, 0, size);
        }
        if (target_space == Space::global) {
            bulk.write_global(target, 0, size, {operation.number<Update>(3), operation.number<Element>(4)});
        } else {
            bulk.write_shared(target, kChunkBytes);
        }
    });
}

} // namespace

void define_copies(Definitions& all) {
    all.push_back({"copy", copy});
    all.push_back({"store_and_signal", store_and_signal});
    all.push_back({"bulk_copy", bulk_copy});
}

} // namespace tlt
