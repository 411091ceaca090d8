// Counts the shared-memory wavefronts and global sectors of each instruction. `docs/profile.md` gives the model.
#include "profile.h"

#include "../cluster.h"

namespace tlt {
namespace profiling {
namespace {

constexpr u32 kBankBytes = 4;
constexpr u32 kSectorBytes = 32;
constexpr u32 kLineBytes = 128; // also all the banks side by side

// An instruction's modifiers decide which count of wavefronts holds for it, so the caller chooses.
enum class Meter : u8 {
    sectors,
    wavefronts,
    merged,    // the wavefronts of an atomic whose lanes at one address are served together
    bypassing, // those of a copy that does not go through L1
    unmodelled // only the lines that its bytes would fill, as a measure of the kernel's other work
};
constexpr std::array kMeterNames{"sectors", "wavefronts", "merged", "bypassing", "unmodelled"};

using Keys = PerLane<u64>;

u32 divide_up(u32 bytes, u32 unit) { return (bytes + unit - 1) / unit; }

Keys in_units(const Keys& addresses, u32 unit) {
    return per_lane<u64>([&, shift = std::countr_zero(unit)](int lane) { return addresses[lane] >> shift; });
}

// Of some lanes, grouped by their keys.
struct Groups {
    [[gnu::noinline]] Groups(const Keys& keys, Lanes lanes) {
        while (lanes != 0) {
            const int first = first_lane(lanes);
            const Lanes alike = lanes & lanes_where([&](int lane) { return keys[lane] == keys[first]; });
            firsts |= kLaneBit[first];
            largest = std::max<u32>(largest, std::popcount(alike));
            lanes &= ~alike;
        }
    }

    u32 count() const { return std::popcount(firsts); }

    Lanes firsts = 0;
    u32 largest = 0;
};

// What one request of a warp reaches in one space.
struct Reach {
    u32 deepest_bank(Lanes among) const {
        const auto banks = per_lane<u64>([&](int lane) { return addresses[lane] % kLineBytes / kBankBytes; });
        return Groups(banks, lanes & among).largest;
    }

    bool is_shared_with_neighbours(int distance) const {
        const auto differs = [&](int lane) {
            return (lanes & kLaneBit[lane ^ distance]) != 0 && addresses[lane] != addresses[lane ^ distance];
        };
        return (lanes & lanes_where(differs)) == 0;
    }

    Lanes lanes = 0;
    Keys addresses{};
};

class Profile final : public Observer {
  public:
    explicit Profile(Cluster& cluster) : cluster_(cluster), tallies_(cluster.launch.program.size()) {}

    bool watches(Space space) const override {
        return space == Space::shared || space == Space::global || space == Space::local;
    }

    // One request comes as several accesses if it reaches several arrays, or is a copy.
    void accessed(const Access& access) override {
        const Request& request = access.request;
        if (!is_modelled(access)) {
            add(request.pc, Meter::unmodelled, divide_up(std::popcount(access.items) * request.size, kLineBytes), 0);
            return;
        }
        Reach& reach = begin(request, access.warp, access.items, access.space == Space::shared ? shared_ : global_);
        for (const int item : EachLane{access.items}) {
            reach.addresses[item] = (access.space == Space::shared ? 0 : access.address) + access.offsets[item];
        }
    }

    // A lane whose cp.async reads only a part of its bytes.
    void reached(const Stretch& stretch) override {
        if (const int lane = stretch.thread % kWarp; stretch.request.unit == Unit::copy) {
            begin(stretch.request, stretch.thread / kWarp, kLaneBit[lane], global_).addresses[lane] = stretch.address;
        }
    }

    void stopped() override {
        settle();
        for (size_t meter = 0; meter < kMeterNames.size(); ++meter) {
            std::string rows;
            for (size_t pc = 0; pc < tallies_.size(); ++pc) {
                if (Tally& tally = tallies_[pc][meter]; tally.requests != 0) {
                    for (const u64 number : {u64{pc}, tally.requests, tally.count, tally.least}) {
                        rows.append(rows.empty() ? "[" : ",").append(std::to_string(number));
                    }
                    tally = {};
                }
            }
            if (!rows.empty()) {
                cluster_.launch.events.add("counted", {{"meter", kMeterNames[meter]}, {"rows", rows.append("]")}});
            }
        }
    }

  private:
    struct Tally {
        u64 requests = 0;
        u64 count = 0;
        u64 least = 0;
    };

    Reach& begin(const Request& request, int warp, Lanes lanes, Reach& reach) {
        if (time_ != cluster_.now || warp_ != warp || (reach.lanes & lanes) != 0) {
            settle();
        }
        time_ = cluster_.now;
        warp_ = warp;
        request_ = request; // of a copy, the write comes last
        reach.lanes |= lanes;
        return reach;
    }

    bool is_modelled(const Access& access) const {
        const Launch& launch = cluster_.launch;
        const u64 start = launch.block_of(access.warp * kWarp) * launch.config.block_shared_bytes;
        const bool is_own = access.space == Space::shared && access.lowest - start < launch.config.block_shared_bytes;
        const Unit unit = access.request.unit;
        return (unit == Unit::thread || unit == Unit::copy) && (is_own || access.space == Space::global);
    }

    void add(int pc, Meter meter, u32 count, u32 least) {
        Tally& tally = tallies_[pc][static_cast<int>(meter)];
        tally = {tally.requests + 1, tally.count + count, tally.least + least};
    }

    void settle() {
        if (global_.lanes != 0) {
            count_sectors();
        }
        if (shared_.lanes != 0) {
            count_wavefronts();
        }
        global_.lanes = shared_.lanes = 0;
    }

    // Atomics on one address take a turn each.
    void count_sectors() {
        const Keys sectors = in_units(global_.addresses, kSectorBytes);
        u32 count = 0;
        u32 least = 0;
        for (Lanes rest = global_.lanes; rest != 0;) {
            const Groups items(global_.addresses, rest);
            count += Groups(sectors, items.firsts).count();
            least += divide_up(items.count() * request_.size, kSectorBytes);
            rest = request_.use == Use::update ? rest & ~items.firsts : 0;
        }
        add(request_.pc, Meter::sectors, count, least);
    }

    // A phase is as many neighbouring lanes as fill the banks once. Only lanes of one phase can conflict.
    int phase_lanes() const {
        const bool is_ld_shared = request_.use == Use::read && request_.lane_of == &kOwnLanes;
        const bool pairs_up = is_ld_shared && request_.space != Space::generic &&
                              (shared_.is_shared_with_neighbours(1) || shared_.is_shared_with_neighbours(2));
        return static_cast<int>(kLineBytes / request_.size) * (pairs_up ? 2 : 1);
    }

    void count_wavefronts() {
        const bool is_copy = request_.unit == Unit::copy;
        const bool takes_turns = is_copy || request_.use == Use::update;
        const Keys words = in_units(shared_.addresses, kBankBytes);
        u32 phases = 0;
        u32 merged = 0;
        u32 in_turns = 0;
        u32 least_in_turns = 0;
        for (int first = 0, width = phase_lanes(); first < kWarp; first += width) {
            const Lanes phase = first_lanes(width) << first;
            const Groups alike(words, shared_.lanes & phase);
            phases += alike.firsts != 0 ? 1 : 0;
            merged += shared_.deepest_bank(alike.firsts);
            if (takes_turns) {
                // A copy reads its source from L1, which has the same banks.
                const u32 unavoidable = std::max(alike.largest, is_copy ? global_.deepest_bank(phase) : 0);
                in_turns += std::max(unavoidable, shared_.deepest_bank(phase));
                least_in_turns += unavoidable;
            }
        }
        add(request_.pc, Meter::wavefronts, takes_turns ? in_turns : merged, takes_turns ? least_in_turns : phases);
        if (is_copy) {
            count_bypassing(merged - phases);
        } else if (takes_turns) {
            add(request_.pc, Meter::merged, merged, phases);
        }
    }

    // A wavefront takes chunks from one line of the source to one of the target, and permutes them by one XOR.
    void count_bypassing(u32 conflicts) {
        constexpr int kTargetShift = 44;
        const auto routes = per_lane<u64>([&](int lane) {
            const u64 target = shared_.addresses[lane];
            const u64 source = (global_.lanes & kLaneBit[lane]) != 0 ? global_.addresses[lane] : target % kLineBytes;
            return source ^ target % kLineBytes ^ target / kLineBytes << kTargetShift;
        });
        const Groups chunks(shared_.addresses, shared_.lanes);
        const u32 count = Groups(routes, chunks.firsts).count();
        const u32 lines = divide_up(chunks.count() * request_.size, kLineBytes);
        add(request_.pc, Meter::bypassing, count, std::max(count, lines + conflicts) - conflicts);
    }

    Cluster& cluster_;
    std::vector<std::array<Tally, kMeterNames.size()>> tallies_; // by instruction

    // The request whose accesses are coming in.
    Time time_ = 0;
    int warp_ = 0;
    Request request_{};
    Reach shared_;
    Reach global_;
};

} // namespace
} // namespace profiling

std::unique_ptr<Observer> watch_profile(Cluster& cluster) { return std::make_unique<profiling::Profile>(cluster); }

} // namespace tlt
