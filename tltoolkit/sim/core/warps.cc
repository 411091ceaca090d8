#include "warps.h"

#include "cluster.h"

namespace tlt {

Warps::Warps(Cluster& cluster) : register_pool(cluster), cluster_(cluster), masks_(cluster.launch.threads) {}

void Warps::reset() {
    register_pool.reset();
    converging_.clear();
    for (auto& [opcode, parked] : meeting_) {
        parked.clear();
    }
}

void Warps::converge(int pc, ThreadSet& threads, int unit_warps) {
    converging_.take(pc, threads);
    for (int first = 0; first < threads.warps(); first += unit_warps) {
        Lanes in_all = first + unit_warps <= threads.warps() ? kAllLanes : 0;
        Lanes in_any = 0;
        for (int warp = first; warp < std::min(first + unit_warps, threads.warps()); ++warp) {
            in_all &= threads[warp];
            in_any |= threads[warp];
        }
        if (in_any != 0 && in_all != kAllLanes) {
            const ThreadSet held = threads.within(first, unit_warps);
            converging_.add(pc, held);
            threads -= held;
        }
    }
    cluster_.tell(&Observer::converged, threads);
}

const Parked& Warps::meet(int pc, int opcode, const ThreadSet& threads, Registers::Row masks) {
    for (const Warp warp : threads) {
        const auto given = per_lane<u32>([words = masks.of(warp.number)](int lane) { return words[lane]; });
        blend(&masks_[size_t{kWarp} * warp.number], warp.lanes, given);
        const Lanes left_out = warp.lanes & lanes_where([&](int lane) { return (given[lane] & kLaneBit[lane]) == 0; });
        if (left_out != 0) {
            const int lane = first_lane(left_out);
            cluster_.launch.events.stop("left_out_of_mask",
                                        {{"pc", pc}, {"thread", warp.number * kWarp + lane}, {"mask", given[lane]}});
        }
    }
    Parked& parked = meeting_[opcode];
    parked.add(pc, threads);
    const ThreadSet present = parked.all(threads.warps());
    ThreadSet ready = cluster_.nobody();
    for (const Warp warp : threads) {
        const u32* given = this->masks(warp.number);
        for (Lanes rest = present[warp.number]; rest != 0;) {
            const Lanes mask = given[first_lane(rest)];
            const Lanes same = rest & lanes_where([&](int lane) { return given[lane] == mask; });
            const Lanes still_to_come = mask & cluster_.scheduler.live[warp.number] & ~same;
            ready[warp.number] |= still_to_come == 0 ? same : 0;
            rest &= ~same;
        }
    }
    met_.clear();
    for (const Group& group : parked) {
        met_.add(group.pc, group.threads & ready);
    }
    parked.remove(ready);
    return met_;
}

void Warps::retry() {
    for (auto& [opcode, parked] : meeting_) {
        cluster_.scheduler.send_all(parked);
    }
}

void Warps::report_waits() const {
    Events& events = cluster_.launch.events;
    register_pool.report_waits();
    for (const auto& [opcode, parked] : meeting_) {
        for (const Group& group : parked) {
            events.add("waits_for_mask", {{"pc", group.pc}, {"threads", group.threads}});
        }
    }
    for (const Group& group : converging_) {
        events.add("waits_for_warp", {{"pc", group.pc}, {"threads", group.threads}});
    }
}

} // namespace tlt
