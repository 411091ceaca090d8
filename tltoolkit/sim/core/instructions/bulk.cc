#include "bulk.h"

#include "transfers.h"

namespace tlt {

BulkCopy::Delivery BulkCopy::delivery(Words rows, Space space, bool is_multicast, bool is_from_shared) const {
    const Registers& registers = cluster_.registers;
    return {space, registers.address(rows, thread_), is_multicast, registers[rows[kAddressRows]][thread_],
            is_from_shared};
}

void BulkCopy::transfer(Request request, u64 address) {
    std::vector<u32>& offsets = cluster_.launch.offsets;
    request.size = std::ranges::max(offsets) + kChunkBytes;
    const u32 start = cluster_.memory.locate(request, address, thread_).offset;
    std::ranges::for_each(offsets, [&](u32& offset) { offset += start; });
    transfer_chunks(cluster_, request, thread_, offsets, cluster_.launch.tile.data());
    std::ranges::for_each(offsets, [&](u32& offset) { offset -= start; });
}

void BulkCopy::read_shared(u64 address, u32 alignment) {
    transfer({pc_, Use::read, Space::shared, 0, alignment, Unit::bulk}, address);
}

void BulkCopy::write_shared(u64 address, u32 alignment, const Delivery& delivery) {
    if (!delivery.is_multicast) {
        deliver(address, alignment, delivery);
        return;
    }
    const u64 shift = cluster_.launch.config.rank_shift;
    const auto in_block = [&](u64 own, u64 rank) { return rank << shift | own % (u64{1} << shift); };
    for (const int rank : EachLane{delivery.blocks}) {
        Delivery one = delivery;
        one.mbarrier = in_block(delivery.mbarrier, rank);
        deliver(in_block(address, rank), alignment, one);
    }
}

void BulkCopy::deliver(u64 address, u32 alignment, const Delivery& delivery) {
    const ThreadSet thread = cluster_.only(thread_);
    Mbarrier& mbarrier = cluster_.mbarriers.at(pc_, delivery.space, delivery.mbarrier, thread);
    transfer({pc_, Use::write, delivery.space, 0, alignment, Unit::mbarrier, mbarrier.number}, address);
    if (delivery.is_from_shared) {
        cluster_.tell(&Observer::awaits_unit, mbarrier, Unit::bulk, thread);
    }
    cluster_.mbarriers.deliver(pc_, mbarrier, static_cast<s64>(cluster_.launch.offsets.size() * kChunkBytes));
}

void BulkCopy::read_global(u64 address, u8* bytes, u32 size) {
    const Request request{pc_, Use::read, Space::global, size, kChunkBytes, Unit::bulk};
    std::memcpy(bytes, cluster_.memory.locate(request, address, thread_).bytes, size);
}

void BulkCopy::write_global(u64 address, const u8* bytes, u32 size, const Reduction& reduction) {
    const Request request{pc_, Use::write, Space::global, size, kChunkBytes, Unit::bulk};
    reduction.apply(cluster_.memory.locate(request, address, thread_).bytes, bytes, size);
    cluster_.note_change(Space::global);
}

} // namespace tlt
