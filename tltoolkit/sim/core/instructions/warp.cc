// Shuffles, votes, reductions, `elect` and the warp barrier.
//
// Each is the last operation of its instruction, so that the last lanes to come can run it for all.
// Rows: a value and a predicate as results, the mask, and up to three sources. Numbers: one that stands for the opcode.
#include "../cluster.h"
#include "../numbers.h"
#include "families.h"

namespace tlt {
namespace {

constexpr int kMaskRow = 2;
constexpr int kFirstSourceRow = 3;

struct Meeting {
    Warp warp;
    PerLane<Lanes> members; // the lanes that each lane meets
    std::array<PerLane<u32>, 3> sources;
    PerLane<u32> value;
    PerLane<u32> predicate;
    bool is_shuffle;
    PerLane<s32> from;
};

using Compute = void (*)(Cluster& cluster, Meeting& meeting);

// A lane that is absent gives what its register holds.
void read_sources(Cluster& cluster, const Operation& operation, const Parked& met, Meeting& meeting) {
    const auto read = [&](Words rows, Lanes lanes) {
        for (size_t at = kFirstSourceRow; at < rows.size(); ++at) {
            const u32* words = cluster.registers[rows[at]].of(meeting.warp.number);
            blend(meeting.sources[at - kFirstSourceRow].data(), lanes,
                  per_lane<u32>([&](int lane) { return words[lane]; }));
        }
    };
    read(operation.rows, kAllLanes);
    for (const Group& group : met) {
        if (group.pc != operation.pc) {
            read(cluster.launch.program[group.pc].operations.back().rows, group.threads[meeting.warp.number]);
        }
    }
}

void tell_exchange(Cluster& cluster, const Parked& met, const Meeting& meeting) {
    const Exchange exchange{met, meeting.warp, meeting.members, meeting.is_shuffle ? &meeting.from : nullptr};
    const auto reads_absent = [&](int lane) { return (meeting.members[lane] >> meeting.from[lane] & 1) == 0; };
    if (meeting.is_shuffle && (meeting.warp.lanes & lanes_where(reads_absent)) != 0) {
        cluster.tell(&Observer::exchanged, exchange);
    } else {
        cluster.trace(&Observer::exchanged, exchange);
    }
}

void collective(Compute compute, Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const Parked& met =
        cluster.warps.meet(operation.pc, operation.number(0), threads, cluster.registers[operation.rows[kMaskRow]]);
    ThreadSet whole = cluster.nobody();
    Meeting meeting{};
    for (const Warp warp : met.all(cluster.launch.warps)) {
        const u32* masks = cluster.warps.masks(warp.number);
        const Lanes live = cluster.scheduler.live[warp.number];
        meeting.warp = warp;
        meeting.members = per_lane<Lanes>([&](int lane) { return masks[lane] & warp.lanes; });
        whole[warp.number] = warp.lanes & lanes_where([&](int lane) { return meeting.members[lane] == live; });
        read_sources(cluster, operation, met, meeting);
        compute(cluster, meeting);
        tell_exchange(cluster, met, meeting);
        for (const Group& group : met) {
            const Words rows = cluster.launch.program[group.pc].operations.back().rows;
            cluster.registers.write(rows[0], {warp.number, group.threads[warp.number]}, meeting.value);
            cluster.registers.write(rows[1], {warp.number, group.threads[warp.number]}, meeting.predicate);
        }
    }
    cluster.tell(&Observer::converged, whole);
    threads.clear();
    for (const Group& group : met) {
        if (group.pc == operation.pc) {
            threads = group.threads;
        } else {
            cluster.scheduler.send(group.pc + 1, group.threads);
        }
    }
}

enum class Shuffle : u8 { up, down, butterfly, index };

template <Shuffle kMode> void shuffle(Cluster& /*cluster*/, Meeting& meeting) {
    PerLane<s32>& from = meeting.from;
    meeting.is_shuffle = true;
    for (int lane = 0; lane < kWarp; ++lane) {
        const auto amount = static_cast<s32>(meeting.sources[1][lane] % kWarp);
        const auto segment = static_cast<s32>(meeting.sources[2][lane] >> 8 & 31);
        const s32 bound = (lane & segment) | (static_cast<s32>(meeting.sources[2][lane] & 31) & ~segment);
        const std::array choices{lane - amount, lane + amount, lane ^ amount, (lane & segment) | (amount & ~segment)};
        const s32 source = choices[static_cast<int>(kMode)];
        const bool is_inside = kMode == Shuffle::up ? source >= bound : source <= bound;
        from[lane] = is_inside ? source : lane;
        meeting.predicate[lane] = is_inside ? 1 : 0;
    }
    meeting.value = per_lane<u32>([&](int lane) { return meeting.sources[0][from[lane]]; });
}

enum class Vote : u8 { ballot, all, any, uniform };

template <Vote kMode> void vote(Cluster& /*cluster*/, Meeting& meeting) {
    const Lanes yes = lanes_where([&](int lane) { return meeting.sources[0][lane] != 0; });
    meeting.value = per_lane<u32>([&](int lane) {
        const Lanes ballot = yes & meeting.members[lane];
        const u32 are_all = ballot == meeting.members[lane] ? 1 : 0;
        const u32 is_any = ballot != 0 ? 1 : 0;
        return std::array{ballot, are_all, is_any, are_all | (is_any ^ 1)}[static_cast<int>(kMode)];
    });
}

// The sources are the two words of the value.
template <bool kAll> void match(Cluster& /*cluster*/, Meeting& meeting) {
    const auto& words = meeting.sources;
    for (const int lane : EachLane{meeting.warp.lanes}) {
        const Lanes members = meeting.members[lane];
        const Lanes equal = members & lanes_where([&](int other) {
                                return (words[0][other] == words[0][lane]) & (words[1][other] == words[1][lane]);
                            });
        meeting.value[lane] = !kAll || equal == members ? equal : 0;
        meeting.predicate[lane] = equal == members ? 1 : 0;
    }
}

// Calls `visit(members)` once for each set of lanes that meet.
template <typename Visit> void each_party(const Meeting& meeting, Visit visit) {
    for (Lanes rest = meeting.warp.lanes; rest != 0;) {
        const Lanes members = meeting.members[first_lane(rest)];
        visit(members);
        rest &= ~members & (rest - 1);
    }
}

template <typename T, typename Combine> void reduce(Cluster& /*cluster*/, Meeting& meeting) {
    each_party(meeting, [&](Lanes members) {
        auto total = static_cast<T>(meeting.sources[0][first_lane(members)]);
        for (const int lane : EachLane{members & (members - 1)}) {
            total = Combine{}(total, static_cast<T>(meeting.sources[0][lane]));
        }
        blend(meeting.value.data(), members, per_lane<u32>([&](int) { return total; }));
    });
}

// The second source is whether a NaN wins over a number.
template <float (*kChoose)(float, float)> void reduce_floats(Cluster& /*cluster*/, Meeting& meeting) {
    each_party(meeting, [&](Lanes members) {
        float best = as_float(kNanBits);
        bool is_nan = false;
        for (const int lane : EachLane{members}) {
            const float value = as_float(meeting.sources[0][lane]);
            best = kChoose(best, value);
            is_nan |= std::isnan(value) && meeting.sources[1][lane] != 0;
        }
        blend(meeting.value.data(), members, per_lane<u32>([&](int) { return is_nan ? kNanBits : bits(best); }));
    });
}

void elect(Cluster& /*cluster*/, Meeting& meeting) {
    meeting.value = per_lane<u32>([&](int lane) { return first_lane(meeting.members[lane]); });
    meeting.predicate = per_lane<u32>([&](int lane) { return meeting.value[lane] == static_cast<u32>(lane); });
}

void synchronise(Cluster& cluster, Meeting& meeting) {
    each_party(meeting,
               [&](Lanes members) { cluster.tell(&Observer::synchronised, Warp{meeting.warp.number, members}); });
}

void active_mask(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    for (const Warp warp : threads) {
        cluster.registers.write(operation.rows[0], warp, per_lane<u32>([&](int) { return warp.lanes; }));
    }
}

// Holds threads until their whole unit is here. Numbers: the warps of a unit.
void converge(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.warps.converge(operation.pc, threads, operation.number(0));
}

template <Compute kCompute> void define_collective(Definitions& all, const char* name) {
    const auto run = [](Cluster& cluster, const Operation& operation, ThreadSet& threads) {
        collective(kCompute, cluster, operation, threads);
    };
    all.push_back({name, run, kDiverts});
}

} // namespace

void define_warp(Definitions& all) {
    using Least = decltype([](auto a, auto b) { return std::min(a, b); });
    using Greatest = decltype([](auto a, auto b) { return std::max(a, b); });
    define_collective<shuffle<Shuffle::up>>(all, "shfl.up");
    define_collective<shuffle<Shuffle::down>>(all, "shfl.down");
    define_collective<shuffle<Shuffle::butterfly>>(all, "shfl.bfly");
    define_collective<shuffle<Shuffle::index>>(all, "shfl.idx");
    define_collective<vote<Vote::ballot>>(all, "vote.ballot");
    define_collective<vote<Vote::all>>(all, "vote.all");
    define_collective<vote<Vote::any>>(all, "vote.any");
    define_collective<vote<Vote::uniform>>(all, "vote.uni");
    define_collective<match<false>>(all, "match.any");
    define_collective<match<true>>(all, "match.all");
    define_collective<reduce<u32, std::plus<>>>(all, "redux.add");
    define_collective<reduce<u32, std::bit_and<>>>(all, "redux.and");
    define_collective<reduce<u32, std::bit_or<>>>(all, "redux.or");
    define_collective<reduce<u32, std::bit_xor<>>>(all, "redux.xor");
    define_collective<reduce<u32, Least>>(all, "redux.min.u32");
    define_collective<reduce<s32, Least>>(all, "redux.min.s32");
    define_collective<reduce<u32, Greatest>>(all, "redux.max.u32");
    define_collective<reduce<s32, Greatest>>(all, "redux.max.s32");
    define_collective<reduce_floats<least<float>>>(all, "redux.min.f32");
    define_collective<reduce_floats<greatest<float>>>(all, "redux.max.f32");
    define_collective<elect>(all, "elect");
    define_collective<synchronise>(all, "synchronise_warp");
    all.push_back({"activemask", active_mask, false, 1, 0});
    all.push_back({"converge", converge, kDiverts});
}

} // namespace tlt
