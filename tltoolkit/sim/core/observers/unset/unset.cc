// Find values from memory that nothing has written, or from an absent lane, that reach a result, an address or a
// branch.
//
// Memory always has its marks. Registers get theirs only once a cluster has read a marked bit, which most never do.
#include "../detectors.h"
#include "flows.h"
#include "marked_memory.h"
#include "products.h"

namespace tlt {
namespace {

class Unset : public Observer {
  public:
    explicit Unset(Cluster& cluster)
        : cluster_(cluster), launch_(cluster.launch), marks_(launch_), memory_(cluster),
          results_(launch_.records->marked_results), doubted_(cluster.nobody()) {}

    bool watches(Space space) const override {
        return space == Space::shared || space == Space::local || space == Space::global;
    }

    void started() override {
        cluster_.tracer = nullptr;
        doubted_at_ = 0;
        begins_copy();
        memory_.reset();
    }

    void launch_ended() override {
        results_.each_remaining([&](const MarkedResults::Store& store, bool is_taken_over) {
            launch_.events.cluster = store.cluster;
            report(store.pc, "memory", store.thread, store.origin, is_taken_over);
        });
    }

    // Under a marked guard, results are marked whether or not they are written. Anything else is a branch.
    void guards(int pc, const ThreadSet& threads) override {
        const Instruction& instruction = launch_.program[pc];
        const bool only_computes = std::ranges::all_of(
            instruction.operations, [](const Operation& each) { return passage_of(each).flow < Flow::loads; });
        doubted_.clear();
        doubted_at_ = cluster_.now;
        for (const Warp warp : threads) {
            const Mark guard = marks_.of(instruction.guard, warp.number);
            if (!only_computes) {
                check(pc, "branch", warp, guard);
            } else if ((warp.lanes & guard.lanes()) != 0) {
                doubted_[warp.number] = warp.lanes & guard.lanes();
                for (const Operation& each : instruction.operations) {
                    marks_.spread(each.rows.first(each.results), {warp.number, doubted_[warp.number]}, guard);
                }
            }
        }
    }

    void computes(const Operation& operation, const ThreadSet& threads) override {
        const auto [flow, detail] = passage_of(operation);
        const Words sources = operation.rows.subspan(operation.results);
        for (const Warp warp : threads) {
            if (flow < Flow::loads) {
                const Lanes doubted = doubted_at_ == cluster_.now ? doubted_[warp.number] : 0;
                pass_marks(cluster_, marks_, operation, {warp.number, warp.lanes & ~doubted});
            } else if (flow < Flow::meets) {
                check(operation.pc, "address", warp, sources.first(kAddressRows));
                if (flow == Flow::loads) {
                    marks_.clear(operation.rows.first(operation.results), warp);
                }
            } else if (flow == Flow::branches || flow == Flow::steers) {
                check(operation.pc, flow == Flow::branches ? "branch" : "operand", warp, sources.subspan(detail));
                marks_.clear(sources.first(detail), warp);
            }
        }
    }

    void exchanged(const Exchange& exchange) override {
        begin_tracing();
        pass_marks(launch_.program, marks_, exchange);
    }

    void begins_copy() override {
        in_flight_.clear();
        sorted_ = 0;
    }

    void fetched(const Fetch& fetch) override {
        std::vector<Origin> origins(in_flight_.empty() ? 0 : launch_.tile.size());
        for (const Byte& byte : in_flight_) {
            origins[byte.position] = byte.origin;
        }
        products_.fetch(fetch, origins);
    }

    void multiplied(const Multiplication& multiplication) override { products_.multiply(marks_, multiplication); }

    void accessed(const Access& access) override {
        const Request& request = access.request;
        for (const int item : EachLane{access.space == Space::global && !results_.empty() ? access.items : 0}) {
            meet_results(request, access.address + access.offsets[item],
                         [&](u32 at, Origin origin) { take(access, item, at, 0xFF, origin); });
        }
        const bool is_tracing = cluster_.tracer != nullptr;
        const bool is_shared = access.space == Space::shared;
        if (is_shared && (request.use == Use::read || !is_tracing) && memory_.is_plainly_set(access)) {
            return;
        }
        u8* const base = memory_.base_of(access);
        const Lanes marked = base == nullptr || request.use == Use::write ? 0 : marked_items(access, base);
        if (request.use == Use::read) {
            for (const int item : EachLane{marked}) {
                read(access, item, base + access.offsets[item]);
            }
            return;
        }
        if (is_shared) {
            memory_.note_write(access);
        }
        if (request.use == Use::update) {
            return marked != 0 || is_tracing ? update(access, base) : void();
        }
        with_size(base == nullptr ? 1 : request.size, [&](auto size) {
            for (const int item : EachLane{base == nullptr ? 0 : access.items}) {
                std::memset(base + access.offsets[item], 0, size);
            }
        });
        if (is_tracing) {
            write(access, base);
        }
    }

    void reached(const Stretch& stretch) override {
        const auto& [request, thread, address, changes, position] = stretch;
        if (!results_.empty() && position >= 0) {
            meet_results(request, address,
                         [&](u32 at, Origin origin) { in_flight_.push_back({stretch.position + at, origin, 0xFF}); });
        }
        u8* const marks = launch_.global.marks_at(address);
        const bool is_marked =
            marks != nullptr && request.use != Use::write && MarkedMemory::is_marked(marks, request.size);
        for (u32 at = 0; is_marked && position >= 0 && at < request.size; ++at) {
            if (marks[at] != 0) {
                const Origin origin = origin_of(marks + at, thread, Space::global, address + at);
                request.use == Use::read ? in_flight_.push_back({position + at, origin, marks[at]})
                                         : report(request.pc, "memory", thread, origin | kComputed);
            }
        }
        if (request.use == Use::read) {
            return;
        }
        if (marks != nullptr) {
            std::memset(marks, 0, request.size);
        }
        for (const Byte& byte : in_flight(position, position < 0 ? 0 : request.size)) {
            const Origin origin = byte.origin | (request.use == Use::update ? kComputed : 0);
            const s64 at = byte.position - position;
            store_global(address + at, marks == nullptr ? nullptr : marks + at, thread, byte.bits, origin);
        }
    }

  private:
    // A marked byte of a copy that has been read and not yet written.
    struct Byte {
        s64 position;
        Origin origin;
        u8 bits;
    };

    void begin_tracing() {
        if (std::exchange(cluster_.tracer, this) == nullptr) {
            marks_.reset();
            products_ = {};
        }
    }

    static Lanes marked_items(const Access& access, const u8* base) {
        Lanes marked = 0;
        with_size(access.request.size, [&](auto size) {
            constexpr std::array<u8, size> kNone{};
            for (const int item : EachLane{access.items}) {
                marked |= std::memcmp(base + access.offsets[item], kNone.data(), size) != 0 ? kLaneBit[item] : 0;
            }
        });
        return marked;
    }

    Origin origin_of(const u8* mark, int thread, Space space, u64 place) {
        begin_tracing();
        if (const Origin origin = memory_.origin_of(mark)) {
            return origin;
        }
        const int pc = cluster_.operation->pc;
        if (std::exchange(last_read_, pc) != pc && launch_.events.is_new("unset_read", pc, 0)) {
            launch_.events.add(
                "unset_read",
                {{"pc", pc}, {"thread", thread}, {"space", kSpaceNames[static_cast<int>(space)]}, {"place", place}});
        }
        return origin_at(pc);
    }

    Origin origin_of(const Access& access, int item, const u8* marks, u32 at) {
        const u64 start = access.space == Space::global ? access.address : 0;
        return origin_of(marks + at, access.thread(item), access.space, start + access.offsets[item] + at);
    }

    // Where a byte of an item lies in the operation's rows of values. Chunks fill one row after another.
    struct InRows {
        InRows(const Access& access, int item, u32 at) : row(at / 4), lane(item), shift(at % 4 * 8) {
            if (access.request.lane_of != &kOwnLanes) {
                const u32 word = (item * kChunkBytes + at) / 4;
                row = word / kWarp;
                lane = static_cast<int>(word % kWarp);
            }
        }

        u32 row;
        int lane;
        u32 shift;
    };

    // Bulk copies and wgmmas pass through the tile, and a cp.async has each lane's bytes side by side.
    s64 position_of(const Access& access, int item) const {
        return (access.request.unit == Unit::copy ? 0 : access.buffer - launch_.tile.data()) +
               s64{item} * access.request.size;
    }

    void mark_result(const Access& access, int item, u32 at, u8 bits, Origin origin) {
        const auto [number, lane, shift] = InRows(access, item, at);
        const s32 row = cluster_.operation->rows[number];
        marks_.add(row, access.warp, lane, u32{bits} << shift, origin);
    }

    // A marked byte goes to a register, or on with its copy.
    void take(const Access& access, int item, u32 at, u8 bits, Origin origin) {
        access.request.unit == Unit::thread ? mark_result(access, item, at, bits, origin)
                                            : in_flight_.push_back({position_of(access, item) + at, origin, bits});
    }

    void read(const Access& access, int item, const u8* marks) {
        for (u32 at = 0; at < access.request.size; ++at) {
            if (marks[at] != 0) {
                take(access, item, at, marks[at], origin_of(access, item, marks, at));
            }
        }
    }

    // What an atomic adds to stays as it is marked.
    template <typename Take> void meet_results(const Request& request, u64 address, Take take_byte) {
        if (request.use == Use::write) {
            results_.overwrite(address, request.size);
        } else if (request.use == Use::read) {
            results_.read(address, request.size, cluster_.number, [&](u32 at, Origin origin) {
                begin_tracing();
                take_byte(at, origin);
            });
        }
    }

    std::span<const Byte> in_flight(s64 position, u32 size) {
        if (std::exchange(sorted_, in_flight_.size()) != in_flight_.size()) {
            std::ranges::sort(in_flight_, {}, &Byte::position);
        }
        return {std::ranges::lower_bound(in_flight_, position, {}, &Byte::position),
                std::ranges::lower_bound(in_flight_, position + size, {}, &Byte::position)};
    }

    void write(const Access& access, u8* base) {
        const Operation& operation = *cluster_.operation;
        const u32 size = access.request.size;
        const bool is_from_rows = passage_of(operation).flow == Flow::stores;
        const Words values = operation.rows.subspan(kAddressRows);
        if (is_from_rows && !marks_.has(values, access.warp)) {
            return;
        }
        const std::span<const Byte> bytes =
            is_from_rows ? std::span<const Byte>() : in_flight(position_of(access, 0), kWarp * size);
        for (const Byte& byte : bytes) {
            const auto at = static_cast<u32>(byte.position - position_of(access, 0));
            if (const auto item = static_cast<int>(at / size); (access.items & kLaneBit[item]) != 0) {
                store(access, base, item, at % size, byte.bits, byte.origin);
            }
        }
        for (const int item : EachLane{is_from_rows ? access.items : 0}) {
            for (u32 at = 0; at < size; ++at) {
                const auto [row, lane, shift] = InRows(access, item, at);
                const Mark& mark = marks_.of(values[row], access.warp);
                store(access, base, item, at, mark.bits[lane] >> shift, mark.origins[lane]);
            }
        }
    }

    // An atomic gives what was there. An exchange leaves its operand, and any other what it has computed from both.
    void update(const Access& access, u8* base) {
        begin_tracing();
        const Operation& operation = *cluster_.operation;
        const Words values = operation.rows.subspan(operation.results + kAddressRows);
        const auto kind = operation.number<Update>(2);
        const Mark given = marks_.of(values, access.warp);
        marks_.clear(operation.rows.first(operation.results), {access.warp, access.items});
        for (const int item : EachLane{access.items}) {
            for (u32 at = 0; at < access.request.size; ++at) {
                const u8* const marks = base == nullptr ? nullptr : base + access.offsets[item];
                const u8 old = marks == nullptr ? 0 : marks[at];
                const Origin found = old != 0 ? origin_of(access, item, marks, at) : 0;
                if (old != 0 && operation.results != 0) {
                    mark_result(access, item, at, old, found);
                }
                const u32 shift = at % 4 * 8;
                const auto own = static_cast<u8>(given.bits[item] >> shift);
                const auto operand = static_cast<u8>(cluster_.registers[values[at / 4]][access.thread(item)] >> shift);
                const Origin origin = own != 0 ? given.origins[item] : found;
                store(access, base, item, at, own | still_marked(kind, old, operand),
                      origin | (kind == Update::exch ? 0 : kComputed));
            }
        }
    }

    // Cooperative groups clear the bits that they need of a word that nothing has written.
    static u8 still_marked(Update kind, u8 marks, u8 operand) {
        switch (kind) {
        case Update::exch:
            return 0;
        case Update::bit_and:
            return marks & operand;
        case Update::bit_or:
            return marks & ~operand;
        default:
            return kind == Update::bit_xor || marks == 0 ? marks : 0xFF;
        }
    }

    void store(const Access& access, u8* base, int item, u32 at, u8 bits, Origin origin) {
        const u32 offset = access.offsets[item] + at;
        if (access.space == Space::global) {
            store_global(access.address + offset, base == nullptr ? nullptr : base + offset, access.thread(item), bits,
                         origin);
        } else {
            memory_.store(base + offset, bits, origin);
        }
    }

    // A buffer that keeps marks may be given a copy of unset bytes.
    void store_global(u64 address, u8* mark, int thread, u8 bits, Origin origin) {
        const bool is_result = bits != 0 && (mark == nullptr || (origin & (kComputed | kAbsent)) != 0);
        if (is_result) {
            results_.add(address, {cluster_.operation->pc, origin, thread, cluster_.number});
        }
        if (mark != nullptr) {
            memory_.store(mark, is_result ? 0 : bits, origin);
        }
    }

    void check(int pc, const char* sink, Warp warp, Words rows) {
        if (marks_.has(rows, warp.number)) {
            check(pc, sink, warp, marks_.of(rows, warp.number));
        }
    }

    void check(int pc, const char* sink, Warp warp, const Mark& mark) {
        if (const Lanes lanes = warp.lanes & mark.lanes(); lanes != 0) {
            report(pc, sink, warp.number * kWarp + first_lane(lanes), mark.origins[first_lane(lanes)] | kComputed);
        }
    }

    void report(int pc, const char* sink, int thread, Origin origin, bool is_taken_over = false) {
        const bool is_copy = (origin & (kComputed | kAbsent)) == 0;
        if (launch_.events.is_new("unset_use", pc, pc_of(origin), is_copy || is_taken_over ? 1 : 0)) {
            launch_.events.add((origin & kAbsent) != 0 ? "absent_lane" : "unset_use",
                               {{"pc", pc},
                                {"thread", thread},
                                {"sink", sink},
                                {"cause", pc_of(origin)},
                                {"is_copy", is_copy},
                                {"is_taken_over", is_taken_over}});
        }
    }

    Cluster& cluster_;
    Launch& launch_;
    Marks marks_;
    MarkedMemory memory_;
    MarkedResults& results_;
    MarkedProducts products_;
    std::vector<Byte> in_flight_;
    size_t sorted_ = 0;   // how many of those were there when they were last sorted
    ThreadSet doubted_;   // those whose guard is marked,
    Time doubted_at_ = 0; // at this time
    int last_read_ = -1;
};

} // namespace

std::unique_ptr<Observer> watch_unset(Cluster& cluster) { return std::make_unique<Unset>(cluster); }

} // namespace tlt
