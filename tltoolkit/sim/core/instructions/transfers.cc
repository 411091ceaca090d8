#include "transfers.h"

#include "../numbers.h"

namespace tlt {
namespace {

template <u32 kSize> using WordOf = std::conditional_t<kSize == 1, u8, std::conditional_t<kSize == 2, u16, u32>>;

template <u32 kSize> void gather(const Access& access, u8* __restrict buffer) {
    using Item = std::conditional_t<kSize <= sizeof(u32), WordOf<kSize>, std::array<u64, kSize / sizeof(u64)>>;
    const u8* const base = access.base;
    if (access.items != kAllLanes) {
        for (const int item : EachLane{access.items}) {
            std::memcpy(buffer + size_t{kSize} * item, base + access.offsets[item], kSize);
        }
    } else if (access.is_dense) {
        std::memcpy(buffer, access.at(0), size_t{kWarp} * kSize);
    } else if (access.lowest == access.highest) {
        store_as(buffer, per_lane<Item>([only = load_as<Item>(access.at(0))](int) { return only; }));
    } else {
        for (int item = 0; item < kWarp; ++item) {
            store_as(buffer + size_t{kSize} * item, load_as<Item>(base + access.offsets[item]));
        }
    }
}

// Returns the items that changed something. Of several at one address, the last stays.
template <u32 kSize> Lanes scatter(const Access& access, const u8* __restrict buffer) {
    u8* const base = access.base;
    Lanes changed = 0;
    if (access.is_dense && access.items == kAllLanes) {
        using Word = WordOf<kSize>;
        u8* const first = access.at(0);
        changed = lanes_where([&](int item) {
            Word differences = 0;
            for (size_t at = size_t{kSize} * item; at < size_t{kSize} * (item + 1); at += sizeof(Word)) {
                differences |= load_as<Word>(first + at) ^ load_as<Word>(buffer + at);
            }
            return differences != 0;
        });
        std::memcpy(first, buffer, size_t{kWarp} * kSize);
        return changed;
    }
    for (const int item : EachLane{access.items}) {
        u8* const target = base + access.offsets[item];
        changed |= std::memcmp(target, buffer + size_t{kSize} * item, kSize) != 0 ? kLaneBit[item] : 0;
        std::memcpy(target, buffer + size_t{kSize} * item, kSize);
    }
    return changed;
}

} // namespace

void Items::from_rows(const Registers& registers, Words rows, int warp, u32 size) {
    with_size(size, [&](auto item_size) {
        using Word = WordOf<item_size()>;
        constexpr size_t kWords = item_size() / sizeof(Word);
        std::array<const u32*, kWords> sources;
        for (size_t word = 0; word < kWords; ++word) {
            sources[word] = registers[rows[word]].of(warp);
        }
        std::array<Word, kWarp * kWords> words;
        for (int lane = 0; lane < kWarp; ++lane) {
            for (size_t word = 0; word < kWords; ++word) {
                words[lane * kWords + word] = static_cast<Word>(sources[word][lane]);
            }
        }
        std::memcpy(bytes.data(), words.data(), sizeof words);
    });
}

void Items::to_rows(Registers& registers, Words rows, Warp warp, u32 size) const {
    with_size(size, [&](auto item_size) {
        using Word = WordOf<item_size()>;
        constexpr size_t kWords = item_size() / sizeof(Word);
        std::array<PerLane<u32>, kWords> words;
        for (int lane = 0; lane < kWarp; ++lane) {
            for (size_t word = 0; word < kWords; ++word) {
                words[word][lane] = load_as<Word>(&bytes[(lane * kWords + word) * sizeof(Word)]);
            }
        }
        for (size_t word = 0; word < kWords; ++word) {
            registers.write(rows[word], warp, words[word]);
        }
    });
}

void read_items(Cluster& cluster, Access& access, u8* buffer) {
    with_size(access.request.size, [&](auto size) { gather<size()>(access, buffer); });
    access.buffer = buffer;
    cluster.tell(access);
}

void write_items(Cluster& cluster, Access& access, const u8* buffer) {
    with_size(access.request.size, [&](auto size) { access.changed = scatter<size()>(access, buffer); });
    access.buffer = buffer;
    cluster.scheduler.progress += access.space != Space::local ? 1 : 0;
    if (access.changed != 0) {
        cluster.note_change(access.space);
    }
    cluster.tell(access);
}

void load_items(Cluster& cluster, const Request& request, Warp items, const Addresses& addresses, u8* buffer) {
    Access access(request, items.number);
    for (Lanes rest = items.lanes; rest != 0; rest &= ~access.items) {
        cluster.memory.locate(access, addresses, rest);
        cluster.spin.note_read(access, addresses[first_lane(rest)]);
        read_items(cluster, access, buffer);
    }
}

void store_items(Cluster& cluster, const Request& request, Warp items, const Addresses& addresses, const u8* buffer) {
    Access access(request, items.number);
    for (Lanes rest = items.lanes; rest != 0; rest &= ~access.items) {
        cluster.memory.locate(access, addresses, rest);
        write_items(cluster, access, buffer);
    }
}

void transfer_chunks(Cluster& cluster, Request request, int thread, std::span<const u32> offsets, u8* buffer) {
    const auto one_lane = per_lane<u8>([&](int) { return thread % kWarp; });
    request.size = kChunkBytes;
    request.lane_of = &one_lane;
    Access access(request, thread / kWarp);
    access.space = Space::shared;
    access.base = cluster.memory.shared();
    for (size_t first = 0; first < offsets.size(); first += kWarp) {
        const auto some = offsets.subspan(first, std::min<size_t>(kWarp, offsets.size() - first));
        access.items = first_lanes(static_cast<int>(some.size()));
        const auto whole = [&](int item) { return some[item]; };
        const auto padded = [&](int item) { return some[std::min<size_t>(item, some.size() - 1)]; };
        access.set_offsets(some.size() == kWarp ? per_lane<u32>(whole) : per_lane<u32>(padded));
        if (request.use == Use::read) {
            read_items(cluster, access, buffer + first * kChunkBytes);
        } else {
            write_items(cluster, access, buffer + first * kChunkBytes);
        }
    }
}

} // namespace tlt
