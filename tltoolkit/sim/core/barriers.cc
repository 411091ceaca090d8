#include "barriers.h"

#include "cluster.h"

namespace tlt {

Barriers::Barriers(Cluster& cluster)
    : cluster_(cluster), barriers_(size_t{kBlockBarriers} * cluster.launch.blocks), cluster_arrived_(cluster.nobody()),
      may_pass_(cluster.nobody()) {
    for (size_t index = 0; index < barriers_.size(); ++index) {
        barriers_[index].block = static_cast<int>(index / kBlockBarriers);
        barriers_[index].number = static_cast<int>(index % kBlockBarriers);
    }
}

void Barriers::reset() {
    for (Barrier& barrier : barriers_) {
        barrier.arrived.clear();
        barrier.waiting.clear();
    }
    cluster_arrived_.clear();
    may_pass_.clear();
    cluster_waiting_.clear();
    cluster_arrivals_.clear();
    cluster_passes_.clear();
}

void Barriers::arrive(int pc, const ThreadSet& threads, u32 number, u32 count, bool waits, const ThreadSet& votes) {
    const Launch& launch = cluster_.launch;
    if (!waits && count == 0) {
        cluster_.launch.events.stop("arrival_without_count", {{"pc", pc}, {"thread", threads.lowest()}});
    }
    // With a count, the first warps to come may complete the barrier without the others.
    const int warps_at_once = count == 0 ? launch.block_warps : 1;
    for (int first = 0; first < launch.warps; first += warps_at_once) {
        const ThreadSet those = threads.within(first, warps_at_once);
        if (!those.any()) {
            continue;
        }
        Barrier& barrier = barriers_[first / launch.block_warps * kBlockBarriers + number];
        if (barrier.arrived.empty()) {
            barrier.count = count;
            barrier.votes = 0;
            barrier.repeats = 0;
            barrier.opened = cluster_.now;
        }
        cluster_.tell(&Observer::arrives, pc, barrier, those, count);
        if (count != 0) {
            const Lanes before = barrier.arrived.all(launch.warps)[first];
            if ((cluster_.scheduler.live[first] & ~before) == 0) {
                barrier.repeats += kWarp;
                barrier.arrived.remove({launch.warps, {first, before}});
            }
        }
        barrier.arrived.add(pc, those);
        barrier.votes += (votes & those).count();
        if (waits) {
            barrier.waiting.add(pc, those);
        } else {
            cluster_.spin.note_change();
        }
        complete(barrier);
    }
}

void Barriers::complete(Barrier& barrier) {
    const Launch& launch = cluster_.launch;
    const ThreadSet arrived = barrier.arrived.all(launch.warps);
    const ThreadSet still_to_come = launch.in_block(cluster_.scheduler.live, barrier.block) - arrived;
    u32 in_whole_warps = barrier.repeats;
    for (const Warp warp : arrived) {
        in_whole_warps += still_to_come[warp.number] == 0 ? kWarp : 0;
    }
    if (barrier.count == 0 ? still_to_come.any() : in_whole_warps < barrier.count) {
        return;
    }
    cluster_.tell(&Observer::completed, barrier, barrier.waiting.all(launch.warps));
    for (const Group& group : barrier.waiting) {
        const Operation& operation = launch.program[group.pc].operations.back();
        if (const auto tally = operation.number<Tally>(0); tally != Tally::none) {
            const bool holds = tally == Tally::all ? barrier.votes == arrived.count() : barrier.votes > 0;
            cluster_.registers.fill(operation.rows[0], group.threads, tally == Tally::popc ? barrier.votes : holds);
        }
    }
    barrier.arrived.clear();
    cluster_.scheduler.send_all(barrier.waiting, 1);
    ++cluster_.scheduler.progress;
}

// Lanes of one warp may be at different instructions only if neither is `.aligned`.
void Barriers::join_in_cluster(int pc, const ThreadSet& threads, Parked& others) {
    Launch& launch = cluster_.launch;
    for (const Group& group : others) {
        const bool is_aligned = launch.program[pc].is(Trait::aligned) || launch.program[group.pc].is(Trait::aligned);
        for (const Warp warp : threads) {
            const Lanes lanes = group.threads[warp.number] & ~warp.lanes;
            if (is_aligned && group.pc != pc && lanes != 0 && launch.events.is_new("parted_warp", pc, group.pc)) {
                launch.events.add("parted_warp", {{"pc", pc},
                                                  {"thread", warp.number * kWarp + first_lane(warp.lanes)},
                                                  {"other_pc", group.pc},
                                                  {"other_thread", warp.number * kWarp + first_lane(lanes)}});
            }
        }
    }
    others.add(pc, threads);
}

void Barriers::arrive_in_cluster(int pc, const ThreadSet& threads) {
    // Until some thread has passed a wait, none can know that the last phase has ended.
    ThreadSet again = threads & cluster_arrived_;
    if (cluster_passes_.empty()) {
        again |= threads & may_pass_;
    }
    if (Events& events = cluster_.launch.events; again.any() && events.is_new("arrives_twice_in_cluster", pc, 0)) {
        events.add("arrives_twice_in_cluster", {{"pc", pc}, {"thread", again.lowest()}});
    }
    join_in_cluster(pc, threads, cluster_arrivals_);
    cluster_.tell(&Observer::arrived_in_cluster, threads);
    cluster_arrived_ |= threads;
    may_pass_ -= threads;
    complete_in_cluster();
}

void Barriers::wait_in_cluster(int pc, ThreadSet& threads) {
    cluster_waiting_.add(pc, threads - may_pass_);
    threads &= may_pass_;
    may_pass_ -= threads;
    if (threads.any()) {
        join_in_cluster(pc, threads, cluster_passes_);
        cluster_.tell(&Observer::passed_in_cluster, threads);
    }
}

void Barriers::complete_in_cluster() {
    if (cluster_arrived_.any() && !(cluster_.scheduler.live - cluster_arrived_).any()) {
        cluster_.tell(&Observer::completed_in_cluster);
        cluster_.scheduler.send_all(cluster_waiting_);
        may_pass_ = cluster_arrived_;
        cluster_arrived_.clear();
        cluster_arrivals_.clear();
        cluster_passes_.clear();
        ++cluster_.scheduler.progress;
    }
}

void Barriers::retry() {
    for (Barrier& barrier : barriers_) {
        if (!barrier.arrived.empty()) {
            complete(barrier);
        }
    }
    complete_in_cluster();
}

void Barriers::report_waits() const {
    Events& events = cluster_.launch.events;
    for (const Barrier& barrier : barriers_) {
        for (const Group& group : barrier.waiting) {
            events.add("waits_at_barrier",
                       {{"pc", group.pc},
                        {"threads", group.threads},
                        {"number", barrier.number},
                        {"opened", barrier.opened},
                        {"arrived", barrier.arrived.all(cluster_.launch.warps).count() + barrier.repeats},
                        {"count", barrier.count}});
        }
    }
    for (const Group& group : cluster_waiting_) {
        events.add("waits_for_cluster",
                   {{"pc", group.pc}, {"threads", group.threads}, {"unarrived", group.threads - cluster_arrived_}});
    }
}

} // namespace tlt
