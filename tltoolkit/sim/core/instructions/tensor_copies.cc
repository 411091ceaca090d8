// TMA: loads and stores through a tensor map, tiled or im2col, and edits of the map.
#include "../numbers.h"
#include "bulk.h"
#include "families.h"
#include "swizzle.h"
#include "tensor_map.h"

namespace tlt {
namespace {

constexpr u32 kBoxAlignment = 128;

using Coordinates = std::array<s64, kMostDimensions>;

// A box is a list of rows. A row runs along the innermost dimension, the channels. An interleaved tensor has its
// channels in slices, which its last dimension but one counts. There a row is one slice, and the box has only that one.
class Box {
  public:
    Box(Cluster& cluster, int pc, int thread, u64 map_address, int rank, bool is_im2col) : rank_(rank) {
        const Request request{pc, Use::read, Space::generic, kTensorMapBytes, kTensorMapAlignment};
        const Memory::Place place = cluster.memory.locate(request, map_address, thread);
        map_ = load_as<TensorMap>(place.bytes);
        is_map_global_ = place.space == Space::global;
        if (!measure(is_im2col)) {
            cluster.launch.events.stop("no_tensor_map",
                                       {{"pc", pc}, {"thread", thread}, {"rank", rank}, {"is_im2col", is_im2col}});
        }
        if (map_.swizzle > 3 || map_.swizzle_atomicity != 0 || map_.interleave > 2) {
            cluster.launch.events.stop("unknown_swizzle", {{"pc", pc}});
        }
    }

    MapType type() const { return kMapTypes[map_.type]; }
    u32 element_bytes() const { return bits_of(type().element) / 8; }
    u32 row_bytes() const { return is_interleaved() ? kChunkBytes * map_.interleave : map_.box[0] * element_bytes(); }
    s64 first_byte(const Coordinates& origin) const { return is_interleaved() ? 0 : origin[0] * element_bytes(); }
    size_t bytes() const { return rows_ * row_bytes(); }
    bool is_map_global() const { return is_map_global_; }
    bool fills_with_nan() const { return map_.fills_with_nan != 0; }

    // Where each chunk lies in shared memory, from `address`. A swizzle pads rows to its width.
    void place_chunks(u32 address, std::vector<u32>& offsets) const {
        const u32 width = map_.swizzle == 0 ? 0 : kChunkBytes << map_.swizzle;
        const u32 pitch = is_interleaved() ? row_bytes() : std::max(row_bytes(), width);
        const u32 start = address / kBoxAlignment * kBoxAlignment;
        offsets.resize(bytes() / kChunkBytes);
        auto next = offsets.begin();
        for (u32 row = 0; row < rows_; ++row) {
            for (u32 byte = 0; byte < row_bytes(); byte += kChunkBytes) {
                *next++ = swizzled(start + row * pitch + byte, width) - start;
            }
        }
    }

    // Calls `visit(offset in the box, global address, size)` for the part of each row that lies inside the tensor.
    template <typename Visit> void each_row(const Coordinates& origin, const Coordinates& shifts, Visit visit) const {
        const s64 start = first_byte(origin);
        const s64 skipped = std::max<s64>(-start, 0);
        const s64 end = is_interleaved() ? row_bytes() : s64{map_.dims[0]} * element_bytes();
        const s64 size = std::min<s64>(row_bytes(), end - start) - skipped;
        Coordinates at = origin;
        for (size_t row = 0; row < rows_ && size > 0; ++row) {
            u64 address = map_.address + start + skipped;
            bool is_inside = true;
            for (int axis = first_axis(); axis < rank_; ++axis) {
                const auto index = static_cast<u64>(at[axis] + shifts[axis - first_axis()]);
                is_inside &= index < map_.dims[axis];
                address += index * (axis == 0 ? row_bytes() : map_.strides[axis - 1]);
            }
            if (is_inside) {
                visit(row * row_bytes() + skipped, address, size);
            }
            advance(origin, at);
        }
    }

  private:
    bool is_interleaved() const { return map_.interleave != 0; }
    int first_axis() const { return is_interleaved() ? 0 : 1; }
    bool counts_slices(int axis) const { return is_interleaved() && axis == rank_ - 2; }

    // Returns whether the bytes make a map of this kind, whose box could fit in shared memory.
    bool measure(bool is_im2col) {
        constexpr size_t kMostElements = 1 << 18;
        if (map_.type >= kMapTypes.size() || map_.highest_dimension + 1 != rank_ ||
            (map_.is_im2col != 0) != is_im2col) {
            return false;
        }
        rows_ = is_im2col ? map_.box[1] : 1;
        for (int axis = first_axis(); axis < rank_; ++axis) {
            const u64 step = map_.steps[axis];
            if (step == 0 || rows_ > kMostElements) {
                return false;
            }
            rows_ *= is_im2col || counts_slices(axis) ? 1 : (map_.box[axis] + step - 1) / step;
        }
        return rows_ <= kMostElements && rows_ * (is_interleaved() ? 1 : map_.box[0]) - 1 < kMostElements &&
               (rank_ >= 3 || !is_interleaved());
    }

    // A tile starts each dimension again where the box does. im2col does so at the lower corner, and goes on to the
    // next image.
    void advance(const Coordinates& origin, Coordinates& at) const {
        const bool is_im2col = map_.is_im2col != 0;
        for (int axis = first_axis(); axis < rank_ - 1 && !counts_slices(axis); ++axis) {
            const int corner = axis - first_axis();
            at[axis] += map_.steps[axis];
            if (at[axis] <
                (is_im2col ? s64{map_.dims[axis]} + map_.upper_corner[corner] : origin[axis] + map_.box[axis])) {
                return;
            }
            at[axis] = is_im2col ? map_.lower_corner[corner] : origin[axis];
        }
        at[rank_ - 1] += map_.steps[rank_ - 1];
    }

    TensorMap map_{};
    bool is_map_global_;
    int rank_;
    size_t rows_ = 0;
};

void load_box(BulkCopy& bulk, const Box& box, const Coordinates& origin, const Coordinates& shifts,
              std::vector<u8>& tile) {
    constexpr u16 kNanFill = 0x7FF7; // repeated, it is a NaN of any width
    std::ranges::fill(tile, 0);
    for (size_t at = 0; box.fills_with_nan() && at < tile.size(); at += sizeof kNanFill) {
        store_as(&tile[at], kNanFill);
    }
    const bool rounds = box.type().element == Element::tf32;
    box.each_row(origin, shifts, [&](size_t offset, u64 address, u32 size) {
        bulk.read_global(address, offset, size);
        for (size_t at = offset; rounds && at < offset + size; at += sizeof(float)) {
            store_as(&tile[at], Tf32::narrow(load_as<float>(&tile[at])) << Tf32::kDroppedBits);
        }
    });
}

// Rows: the addresses in shared memory and of the map, the coordinates, the im2col offsets, and a `Delivery`.
// Numbers: the destination's space, the counts of coordinates and offsets, whether it is im2col and multicast, the
// update.
void tensor_copy(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const Registers& registers = cluster.registers;
    const auto space = operation.number<Space>(0);
    Cursor rows(operation.rows);
    const Words shared = rows.take(kAddressRows);
    const Words map = rows.take(kAddressRows);
    const Words coordinates = rows.take(operation.number(1));
    const Words offsets = rows.take(operation.number(2));
    std::vector<u8>& tile = cluster.launch.tile;
    threads.each_thread([&](int thread) {
        Coordinates origin{};
        Coordinates shifts{};
        std::ranges::transform(coordinates, origin.begin(),
                               [&](s32 row) { return static_cast<s32>(registers[row][thread]); });
        std::ranges::transform(offsets, shifts.begin(), [&](s32 row) { return registers[row][thread]; });
        const Box box(cluster, operation.pc, thread, registers.address(map, thread), operation.number(1),
                      operation.number<bool>(3));
        if (const s64 start = box.first_byte(origin); start % kChunkBytes != 0 || box.row_bytes() % kChunkBytes != 0) {
            cluster.launch.events.stop(
                "misaligned_box",
                {{"pc", operation.pc}, {"thread", thread}, {"start", start}, {"size", box.row_bytes()}});
        }
        const u64 address = registers.address(shared, thread);
        box.place_chunks(static_cast<u32>(address), cluster.launch.offsets);
        tile.resize(box.bytes());
        BulkCopy bulk(cluster, operation, thread);
        if (space != Space::global) {
            bulk.deliver_by(rows.rest(), space, operation.number<bool>(4), false);
        }
        if (box.is_map_global()) {
            bulk.read_map(registers.address(map, thread), kTensorMapBytes);
        }
        if (space != Space::global) {
            load_box(bulk, box, origin, shifts, tile);
            bulk.write_shared(address, kBoxAlignment);
            return;
        }
        const Reduction reduction{operation.number<Update>(5), box.type().element, box.type().flushes};
        bulk.read_shared(address, kBoxAlignment);
        box.each_row(origin, shifts,
                     [&](size_t offset, u64 target, u32 size) { bulk.write_global(target, offset, size, reduction); });
    });
}

Memory::Place map_at(Cluster& cluster, const Operation& operation, Use use, Space space, Words address, int thread) {
    const Request request{operation.pc, use, space, kTensorMapBytes, kTensorMapAlignment};
    const u64 at = cluster.registers.address(address, thread);
    const Memory::Place place = cluster.memory.locate(request, at, thread);
    if (place.space == Space::global) {
        cluster.tell(&Observer::reached, Stretch{request, thread, at});
    }
    return place;
}

// Rows: the map's address, and two words of the value. Numbers: the space, and the field's offset and size.
void edit_map(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    threads.each_thread([&](int thread) {
        const auto place = map_at(cluster, operation, Use::write, operation.number<Space>(0), operation.rows, thread);
        const auto word = [&](int at) { return cluster.registers[operation.rows[kAddressRows + at]][thread]; };
        const std::array value{word(0), word(1)};
        std::memcpy(place.bytes + operation.number(1), value.data(), operation.number(2));
        cluster.note_change(place.space);
    });
}

// The lanes of a warp make the copy together. Rows: the addresses in global and in shared memory.
void publish_map(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    for (const Warp warp : threads) {
        const int thread = warp.number * kWarp + first_lane(warp.lanes);
        cluster.tell(&Observer::synchronised, warp);
        const auto source =
            map_at(cluster, operation, Use::read, Space::shared, operation.rows.last(kAddressRows), thread);
        const auto target = map_at(cluster, operation, Use::write, Space::global, operation.rows, thread);
        std::memcpy(target.bytes, source.bytes, kTensorMapBytes);
        cluster.note_change(Space::global);
        cluster.tell(&Observer::synchronised, warp);
    }
    cluster.tell(&Observer::fenced, Fence::tensor_map, threads);
}

} // namespace

void define_tensor_copies(Definitions& all) {
    all.push_back({"tensor_copy", tensor_copy});
    all.push_back({"edit_map", edit_map});
    all.push_back({"publish_map", publish_map});
}

} // namespace tlt
