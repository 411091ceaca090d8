#include "bulk.h"

#include "transfers.h"

namespace tlt {

void BulkCopy::deliver_by(Words rows, Space space, bool is_multicast, bool is_from_shared) {
    const Registers& registers = cluster_.registers;
    const Lanes blocks = registers[rows[kAddressRows]][thread_];
    delivery_ = {space, registers.address(rows, thread_), is_multicast, blocks, is_from_shared};
    if (is_multicast && blocks == 0) {
        return;
    }
    // The source has been read once the copy has landed. Of several blocks, the thread's own stands for all.
    const int own = cluster_.launch.block_of(thread_);
    const int rank = (blocks & kLaneBit[own]) != 0 ? own : first_lane(blocks);
    const u64 address = is_multicast ? in_block(delivery_.mbarrier, rank) : delivery_.mbarrier;
    reading_.unit = Unit::mbarrier;
    reading_.mbarrier = cluster_.mbarriers.at(pc_, space, address, cluster_.only(thread_)).number;
}

u64 BulkCopy::in_block(u64 address, u64 rank) const {
    const u64 shift = cluster_.launch.config.rank_shift;
    return rank << shift | address % (u64{1} << shift);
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

void BulkCopy::write_shared(u64 address, u32 alignment) {
    if (!delivery_.is_multicast) {
        deliver(address, alignment, delivery_);
        return;
    }
    for (const int rank : EachLane{delivery_.blocks}) {
        Delivery one = delivery_;
        one.mbarrier = in_block(delivery_.mbarrier, rank);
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

void BulkCopy::read_global(u64 address, size_t position, u32 size) {
    reading_.size = size;
    std::memcpy(&cluster_.launch.tile[position], cluster_.memory.locate(reading_, address, thread_).bytes, size);
    cluster_.tell(&Observer::reached, Stretch{reading_, thread_, address, false, static_cast<s64>(position)});
}

void BulkCopy::write_global(u64 address, size_t position, u32 size, const Reduction& reduction) {
    const Use use = reduction.update == Update::none ? Use::write : Use::update;
    const Request request{pc_, use, Space::global, size, kChunkBytes, Unit::bulk};
    u8* const target = cluster_.memory.locate(request, address, thread_).bytes;
    const u8* const bytes = &cluster_.launch.tile[position];
    const bool changes = use == Use::update || std::memcmp(target, bytes, size) != 0;
    reduction.apply(target, bytes, size);
    cluster_.note_change(Space::global);
    cluster_.tell(&Observer::reached, Stretch{request, thread_, address, changes, static_cast<s64>(position)});
}

void BulkCopy::read_map(u64 address, u32 size) {
    cluster_.tell(&Observer::reached,
                  Stretch{{pc_, Use::read, Space::global, size, kChunkBytes, Unit::bulk}, thread_, address});
}

} // namespace tlt
