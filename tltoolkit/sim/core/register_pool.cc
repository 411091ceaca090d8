#include "register_pool.h"

#include "cluster.h"

namespace tlt {

void RegisterPool::reset() {
    changes_.clear();
    made_.clear();
    spare_.clear();
    waiting_.clear();
}

// In a cluster, blocks are padded to whole warpgroups.
int RegisterPool::warpgroup_of(int warp) { return warp / kWarpgroupWarps; }

void RegisterPool::change(const Change& change, ThreadSet& threads) {
    changes_.resize(warpgroup_of(threads.warps()) + 1);
    made_.resize(threads.warps());
    spare_.resize(cluster_.launch.blocks);
    ThreadSet held = cluster_.nobody();
    for (const auto [warp, lanes] : threads) {
        const std::vector<Change>& changes = changes_[warpgroup_of(warp)];
        if (made_[warp] == changes.size() && !begin(change, warp)) {
            held[warp] = lanes;
        } else if (const Change& first = changes[made_[warp]++]; first.count != change.count) {
            report_unlike(change.pc, warp, first.pc);
        }
    }
    waiting_.add(change.pc, held);
    threads -= held;
}

bool RegisterPool::begin(const Change& change, int warp) {
    Launch& launch = cluster_.launch;
    std::vector<Change>& changes = changes_[warpgroup_of(warp)];
    const int held = changes.empty() ? change.at_entry : changes.back().count;
    const int more = change.at_entry == 0 ? 0 : change.count - held;
    if (more != 0 && (more > 0) != change.is_increase && launch.events.is_new("wrong_way_registers", change.pc, 0)) {
        launch.events.add("wrong_way_registers", {{"pc", change.pc}, {"thread", warp * kWarp}, {"held", held}});
    }
    const int first = warp % launch.block_warps / kWarpgroupWarps * kWarpgroupWarps;
    const int warps = std::min(kWarpgroupWarps, static_cast<int>(launch.config.block_threads - 1) / kWarp + 1 - first);
    int& spare = spare_[launch.block_of(warp * kWarp)];
    if (more * warps * kWarp > spare) {
        return false;
    }
    spare -= more * warps * kWarp;
    changes.push_back(change);
    if (more < 0) {
        cluster_.scheduler.send_all(waiting_);
    }
    return true;
}

void RegisterPool::report_waits() const {
    for (const Group& group : waiting_) {
        const int thread = group.threads.lowest();
        const std::vector<Change>& changes = changes_[warpgroup_of(thread / kWarp)];
        cluster_.launch.events.add("waits_for_registers", {{"pc", group.pc},
                                                           {"threads", group.threads},
                                                           {"held", changes.empty() ? 0 : changes.back().count},
                                                           {"spare", spare_[cluster_.launch.block_of(thread)]}});
    }
}

void RegisterPool::report_skips() const {
    const Launch& launch = cluster_.launch;
    for (int warp = 0; warp < std::ssize(made_); ++warp) {
        const std::vector<Change>& changes = changes_[warpgroup_of(warp)];
        const bool is_padding = warp % launch.block_warps * kWarp >= static_cast<int>(launch.config.block_threads);
        if (made_[warp] < changes.size() && !is_padding && cluster_.scheduler.live[warp] == 0) {
            report_unlike(changes[made_[warp]].pc, warp, -1);
        }
    }
}

void RegisterPool::report_unlike(int pc, int warp, int other_pc) const {
    if (Events& events = cluster_.launch.events; events.is_new("unlike_registers", pc, other_pc)) {
        events.add("unlike_registers", {{"pc", pc}, {"thread", warp * kWarp}, {"other_pc", other_pc}});
    }
}

} // namespace tlt
