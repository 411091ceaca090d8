// Find accesses that stay within an allocation, but leave the view or the shared buffer that the instruction means.
#include "detectors.h"

namespace tlt {
namespace {

u64 next_wide(Cursor& cursor) {
    const u64 low = cursor.next<u32>();
    return low | u64{cursor.next<u32>()} << 32;
}

// Runs of bytes, repeated along axes whose strides fall, in an allocation.
struct Layout {
    struct Axis {
        u64 stride;
        u64 extent;
    };

    explicit Layout(Cursor& cursor)
        : allocation(next_wide(cursor)), allocation_bytes(next_wide(cursor)), start(next_wide(cursor)),
          run(next_wide(cursor)), axes(next_wide(cursor)) {
        for (Axis& axis : axes) {
            axis = {next_wide(cursor), next_wide(cursor)};
        }
    }

    bool holds(u64 address, u64 size) const {
        u64 offset = address - start;
        for (const Axis& axis : axes) {
            if (offset / axis.stride >= axis.extent) {
                return false;
            }
            offset %= axis.stride;
        }
        return offset < run && size <= run - offset;
    }

    u64 allocation;
    u64 allocation_bytes;
    u64 start;
    u64 run;
    std::vector<Axis> axes;
};

// Within their allocations, only the layouts may be reached.
struct Bound {
    explicit Bound(Cursor& cursor) {
        for (u64 left = next_wide(cursor); left > 0; --left) {
            layouts.emplace_back(cursor);
        }
    }

    bool allows(u64 address, u64 bytes) const {
        const auto is_near = [&](const Layout& each) { return address - each.allocation < each.allocation_bytes; };
        return std::ranges::none_of(layouts, is_near) ||
               std::ranges::any_of(layouts, [&](const Layout& each) { return each.holds(address, bytes); });
    }

    std::vector<Layout> layouts;
};

class Bounds : public Observer {
  public:
    explicit Bounds(Cluster& cluster) : launch_(cluster.launch), numbers_(words_of(launch_.config.bound_numbers)) {
        for (Cursor cursor(words_of(launch_.config.bounds)); !cursor.rest().empty();) {
            bounds_.emplace_back(cursor);
        }
    }

    bool watches(Space space) const override { return space == Space::global || space == Space::shared; }

    void accessed(const Access& access) override {
        const Request& request = access.request;
        const bool is_shared = access.space == Space::shared;
        const s32 number = numbers_[2 * request.pc + (is_shared ? 1 : 0)];
        if (number < 0) {
            return;
        }
        const Bound& bound = bounds_[number];
        const u64 block_start = launch_.block_at(access.lowest) * launch_.config.block_shared_bytes;
        const u64 base = is_shared ? -block_start : access.address;
        const auto holds_all = [&](const Layout& each) {
            return each.holds(base + access.lowest, access.highest - access.lowest + request.size);
        };
        if (std::ranges::any_of(bound.layouts, holds_all)) {
            return;
        }
        for (const int item : EachLane{access.items}) {
            const u64 address = base + access.offsets[item];
            if (!allows(bound, request, address) && launch_.events.is_new("outside_bound", request.pc, 0)) {
                launch_.events.add("outside_bound", {{"pc", request.pc},
                                                     {"thread", access.thread(item)},
                                                     {"is_shared", is_shared},
                                                     {"address", address},
                                                     {"size", request.size},
                                                     {"writes", request.use != Use::read}});
            }
        }
    }

  private:
    bool allows(const Bound& bound, const Request& request, u64 address) const {
        if (!launch_.program[request.pc].is(Trait::widened)) {
            return bound.allows(address, request.size);
        }
        return std::ranges::any_of(std::array{0, 1, 2, 3}, [&](int at) { return bound.allows(address + at, 1); });
    }

    Launch& launch_;
    Words numbers_;
    std::vector<Bound> bounds_;
};

} // namespace

std::unique_ptr<Observer> watch_bounds(Cluster& cluster) { return std::make_unique<Bounds>(cluster); }

} // namespace tlt
