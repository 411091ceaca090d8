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
}

void Barriers::arrive(int pc, const ThreadSet& threads, u32 number, u32 count, bool waits, const ThreadSet& votes) {
    const Launch& launch = cluster_.launch;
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
            barrier.opened = cluster_.now;
        }
        cluster_.tell(&Observer::arrives, pc, barrier, those, count);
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
    u32 in_whole_warps = 0;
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

void Barriers::arrive_in_cluster(const ThreadSet& threads) {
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
        cluster_.tell(&Observer::passed_in_cluster, threads);
    }
}

void Barriers::complete_in_cluster() {
    if (cluster_arrived_.any() && !(cluster_.scheduler.live - cluster_arrived_).any()) {
        cluster_.tell(&Observer::completed_in_cluster);
        cluster_.scheduler.send_all(cluster_waiting_);
        may_pass_ = cluster_arrived_;
        cluster_arrived_.clear();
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
            events.add("waits_at_barrier", {{"pc", group.pc},
                                            {"threads", group.threads},
                                            {"number", barrier.number},
                                            {"opened", barrier.opened},
                                            {"arrived", barrier.arrived.all(cluster_.launch.warps).count()},
                                            {"count", barrier.count}});
        }
    }
    for (const Group& group : cluster_waiting_) {
        events.add("waits_for_cluster", {{"pc", group.pc}, {"threads", group.threads}});
    }
}

} // namespace tlt
