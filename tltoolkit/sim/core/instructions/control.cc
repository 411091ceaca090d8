// Branches and exits, registers that only the core can fill, and what is left to the caller.
#include "../cluster.h"
#include "families.h"

namespace tlt {
namespace {

// Numbers: the target.
void branch(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.scheduler.send(operation.number(0), threads);
    threads.clear();
}

// Rows: the condition. Numbers: the target.
void branch_if(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const ThreadSet going = cluster.registers.where(operation.rows[0], threads);
    cluster.scheduler.send(operation.number(0), going);
    threads -= going;
}

void leave(Cluster& cluster, const Operation& /*operation*/, ThreadSet& threads) {
    cluster.scheduler.live -= threads;
    cluster.spin.note_change();
    if (cluster.scheduler.live.any()) {
        cluster.tell(&Observer::exited, threads);
        cluster.barriers.retry();
        cluster.warps.retry();
    }
    threads.clear();
}

// The first number of such an operation tells the caller which of its instruction's it is.
void hand_over(Cluster& cluster, const Operation& operation, Words rows, int thread) {
    std::vector<u32> values;
    for (const s32 row : rows) {
        values.push_back(cluster.registers[row][thread]);
    }
    cluster.launch.events.add(
        "reached", {{"pc", operation.pc}, {"reaction", operation.number(0)}, {"thread", thread}, {"values", values}});
}

// Ends the run at the first thread for which a condition holds. Rows: the condition, and values for the caller.
void stop_if(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    if (const ThreadSet those = cluster.registers.where(operation.rows[0], threads); those.any()) {
        hand_over(cluster, operation, operation.rows.subspan(1), those.lowest());
        throw Stop{};
    }
}

// Like `stop_if`, once in a launch, and the run goes on.
void report_if(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const ThreadSet those = cluster.registers.where(operation.rows[0], threads);
    if (those.any() && cluster.launch.events.is_new("reached", operation.pc, operation.number(0))) {
        hand_over(cluster, operation, operation.rows.subspan(1), those.lowest());
    }
}

// Reports a thread whose rows differ from those of the first in its unit. The second number is the warps of a unit.
void report_unequal(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    int first = -1;
    for (const Warp warp : threads) {
        if (first < 0 || first / kWarp < warp.number - warp.number % operation.number(1)) {
            first = warp.number * kWarp + first_lane(warp.lanes);
        }
        Lanes unequal = 0;
        for (const s32 row : operation.rows) {
            const u32* words = cluster.registers[row].of(warp.number);
            unequal |=
                lanes_where([&, value = cluster.registers[row][first]](int lane) { return words[lane] != value; });
        }
        unequal &= warp.lanes;
        if (unequal != 0 && cluster.launch.events.is_new("reached", operation.pc, operation.number(0))) {
            hand_over(cluster, operation, {}, warp.number * kWarp + first_lane(unequal));
        }
    }
}

// Lets the caller act for each thread, before the next instruction. Rows: values for the caller.
void call_out(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    threads.each_thread([&](int thread) { hand_over(cluster, operation, operation.rows, thread); });
    cluster.launch.wants_pause = true;
}

void fill_wide(Cluster& cluster, const Operation& operation, const ThreadSet& threads, u64 value) {
    cluster.registers.fill(operation.rows[0], threads, static_cast<u32>(value));
    cluster.registers.fill(operation.rows[1], threads, static_cast<u32>(value >> 32));
}

// Gives how often a timer has been read. Numbers: whether a loop depends on it.
void read_timer(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    fill_wide(cluster, operation, threads, ++cluster.timer_readings);
    cluster.launch.timer_readings = std::max(cluster.launch.timer_readings, cluster.timer_readings);
    if (operation.number<bool>(0)) {
        cluster.spin.note_timer();
    }
}

// Rows: the result, then constants: the clusters in one step along an axis (two rows), and the steps that it has.
void cluster_index(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const auto constant = [&](int at) { return u64{cluster.registers[operation.rows[at]][0]}; };
    const u64 index = cluster.number / (constant(2) << 32 | constant(1)) % constant(3);
    cluster.registers.fill(operation.rows[0], threads, static_cast<u32>(index));
}

void slot(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.registers.fill(operation.rows[0], threads, cluster.slot);
}

} // namespace

void define_control(Definitions& all) {
    all.push_back({"branch", branch, kDiverts});
    all.push_back({"branch_if", branch_if, kDiverts});
    all.push_back({"exit", leave, kDiverts});
    all.push_back({"stop_if", stop_if});
    all.push_back({"report_if", report_if});
    all.push_back({"report_unequal", report_unequal});
    all.push_back({"call_out", call_out, kDiverts});
    all.push_back({"read_timer", read_timer, false, 2, 0});
    all.push_back({"cluster_index", cluster_index, false, 1, 3});
    all.push_back({"slot", slot, false, 1, 0});
}

} // namespace tlt
