#include "memory.h"

namespace tlt {
namespace {

// What memory holds before it is written: NaN as any float.
constexpr u8 kPoison = 0xFF;
constexpr u64 kWidestAccess = 32;

// Offsets have 32 bits, so a window reaches only this far on either side of an address.
constexpr u64 kReach = 1 << 30;

bool holds(const Memory::Window& window, u64 address, u64 size) {
    return size <= window.size && address - window.address <= window.size - size;
}

} // namespace

Memory::Memory(Launch& launch)
    : launch_(launch), frame_pitch_((launch.config.frame.size + kWidestAccess - 1) / kWidestAccess * kWidestAccess),
      shared_(launch.config.block_shared_bytes * launch.blocks, kPoison),
      local_(size_t{frame_pitch_} * launch.threads, kPoison) {}

void Memory::reset() {
    shared_.reset();
    local_.reset();
}

Memory::Window Memory::window_at(Space space, u64 address, int thread, bool writes, bool is_widened) {
    const tlt_launch& config = launch_.config;
    if (space == Space::shared || space == Space::cluster) {
        // A carry out of a 32-bit address that was widened too early does no harm.
        constexpr u64 kCarries = u64{16} << 32;
        const u64 shared_address = address < kCarries ? static_cast<u32>(address) : address;
        return shared_window(address, shared_address, launch_.block_of(thread), space == Space::shared);
    }
    const bool is_windowed = address >> 32 == config.generic_base >> 32;
    if (space == Space::global || (space == Space::generic && !is_windowed)) {
        const GlobalMemory& global = launch_.global;
        const tlt_region region = is_widened ? global.find_words(address, writes) : global.find(address, writes);
        if (region.size == 0) {
            return {};
        }
        const u64 skipped = address - region.address - std::min(address - region.address, kReach);
        const u64 size = std::min(region.size - skipped, 2 * kReach);
        return {Space::global, region.address + skipped, size, region.host + skipped, 0};
    }
    if (const Window window = fixed_window(space, address); window.size != 0 || space != Space::generic) {
        return window;
    }
    return shared_window(address, address - config.generic_shared_base, 0, false);
}

Memory::Window Memory::shared_window(u64 address, u64 shared_address, int block, bool is_own) {
    const tlt_launch& config = launch_.config;
    const u64 rank = shared_address >> config.rank_shift;
    const u64 offset = shared_address - (rank << config.rank_shift);
    if (is_own ? rank != 0 && rank != static_cast<u64>(block) : rank >= config.cluster_blocks) {
        return {};
    }
    const Words arrays = words_of(config.shared_arrays);
    for (size_t at = 0; at < arrays.size(); at += 2) {
        const u64 start = arrays[at];
        const u64 size = arrays[at + 1] - start;
        if (offset - start < size) {
            const auto first = static_cast<u32>((is_own ? block : rank) * config.block_shared_bytes + start);
            return {Space::shared, address - (offset - start), size, shared_.data(), first};
        }
    }
    return {};
}

// The frame, the parameters or constant memory. The arguments of a call are `param`, and lie in the frame.
Memory::Window Memory::fixed_window(Space space, u64 address) {
    const tlt_launch& config = launch_.config;
    const u64 shift = address >> 32 == config.generic_base >> 32 ? config.generic_base : 0;
    const std::array<Window, 3> windows{{
        {Space::param, config.parameters.address + shift, config.parameters.size, config.parameters.host, 0},
        {Space::local, config.frame.address + shift, config.frame.size, local_.data(), 0},
        {Space::constant, config.constant_memory.address + shift, config.constant_memory.size,
         config.constant_memory.host, 0},
    }};
    for (const Window& window : windows) {
        const bool is_argument = space == Space::param && window.space == Space::local;
        if (holds(window, address, 1) && (space == window.space || space == Space::generic || is_argument)) {
            return window;
        }
    }
    return {};
}

void Memory::locate(Access& access, const Addresses& addresses, Lanes items) {
    const Request& request = access.request;
    const int first = first_lane(items);
    const bool writes = request.use != Use::read;
    const u64 leading = addresses[first];
    const int block = launch_.block_of(access.warp * kWarp);
    if (last_.pc != request.pc || last_.space != request.space || last_.block != block ||
        !holds(last_.window, leading, request.size)) {
        const bool is_widened = launch_.program[request.pc].is(Trait::widened);
        last_ = {window_at(request.space, leading, access.thread(first), writes, is_widened), request.pc, request.space,
                 block};
        if (!holds(last_.window, leading, request.size)) {
            refuse(request, leading, access.thread(first), false);
        }
    }
    const Window window = last_.window;
    const auto start_low = static_cast<u32>(window.address);
    const auto start_high = static_cast<u32>(window.address >> 32);
    const auto last = static_cast<u32>(window.size - request.size);
    const Lanes inside = lanes_where([&](int item) {
        const u32 borrow = addresses.low[item] < start_low ? 1 : 0;
        return (addresses.low[item] - start_low <= last) & (addresses.high[item] - borrow == start_high);
    });
    const Lanes misaligned =
        lanes_where([&, odd = request.alignment - 1](int item) { return (addresses.low[item] & odd) != 0; });
    items &= inside;
    if ((items & misaligned) != 0) {
        const int item = first_lane(items & misaligned);
        refuse(request, addresses[item], access.thread(item), true);
    }

    const u32 shift = window.offset - start_low;
    auto offsets = per_lane<u32>([&](int item) { return addresses.low[item] + shift; });
    if (items != kAllLanes) {
        blend(offsets.data(), ~items, per_lane<u32>([&](int) { return static_cast<u32>(leading) + shift; }));
    }
    access.items = items;
    access.space = window.space;
    access.base = window.base;
    access.address = window.address;
    access.set_offsets(offsets);

    if (window.space == Space::shared) {
        shared_.prepare(access.lowest, access.highest + request.size - 1);
    } else if (window.space == Space::local) {
        access.set_offsets(per_lane<u32>([&](int item) { return offsets[item] + access.thread(item) * frame_pitch_; }));
        for (const u32 offset : access.offsets) {
            local_.prepare(offset, offset + request.size - 1);
        }
    } else if (window.space == Space::global && writes && launch_.global.can_undo()) {
        for (const int item : EachLane{items}) {
            launch_.global.save(addresses[item], request.size);
        }
    }
}

Memory::Place Memory::locate(const Request& request, u64 address, int thread) {
    const Window window = window_at(request.space, address, thread, request.use != Use::read);
    const bool is_inside = holds(window, address, request.size);
    if (!is_inside || address % request.alignment != 0) {
        refuse(request, address, thread, is_inside);
    }
    if (window.space == Space::global && request.use != Use::read && launch_.global.can_undo()) {
        launch_.global.save(address, request.size);
    }
    return place_in(window, address, request.size, thread);
}

std::span<u8> Memory::peek(u64 address, int thread) {
    const Window window = window_at(Space::generic, address, thread, false);
    if (!holds(window, address, 1)) {
        return {};
    }
    const u64 size = std::min<u64>(window.address + window.size - address, kPageBytes);
    return {place_in(window, address, size, thread).bytes, size};
}

Memory::Place Memory::place_in(const Window& window, u64 address, u64 size, int thread) {
    auto offset = static_cast<u32>(address - window.address + window.offset);
    if (window.space == Space::local) {
        offset += thread * frame_pitch_;
        local_.prepare(offset, offset + size - 1);
    } else if (window.space == Space::shared) {
        shared_.prepare(offset, offset + size - 1);
    }
    return {window.space, window.base + offset, offset};
}

void Memory::refuse(const Request& request, u64 address, int thread, bool is_inside) {
    launch_.events.stop("bad_access", {{"pc", request.pc},
                                       {"thread", thread},
                                       {"space", kSpaceNames[static_cast<int>(request.space)]},
                                       {"address", address},
                                       {"size", request.size},
                                       {"alignment", request.alignment},
                                       {"is_inside", is_inside}});
}

} // namespace tlt
