#include "cluster.h"

#include <functional>
#include <utility>

namespace tlt {
namespace {

// After this many volatile or atomic reads, threads give way, in case they spin on what others have yet to write.
constexpr int kPollsARound = 32;
// After this many rounds a cluster gives way to others, whatever it reads and writes.
constexpr int kRoundsATurn = 64;
constexpr u64 kWorkOfStart = 32; // for each warp
constexpr int kFruitlessRetries = 8;
// Enough for all the blocks of the largest card to find that they hang, however low the limit on steps.
constexpr u64 kFreeWaitingSteps = 10'000'000;

} // namespace

Cluster::Cluster(Launch& owner, int slot)
    : launch(owner), slot(slot), registers(owner.config, owner.threads), memory(owner),
      scheduler(owner.program, owner.warps, owner.config.schedule), barriers(*this), mbarriers(*this), warps(*this),
      spin(*this), observers_(make_observers(*this)), gave_way_(nobody()) {
    for (size_t space = 0; space < watchers_.size(); ++space) {
        for (const auto& observer : observers_) {
            if (observer->watches(static_cast<Space>(space))) {
                watchers_[space].push_back(observer.get());
            }
        }
    }
}

void Cluster::start(u64 cluster_number) {
    number = cluster_number;
    now = 1;
    ThreadSet threads = nobody();
    for (int warp = 0; warp < launch.warps; ++warp) {
        const int from_here = static_cast<int>(launch.config.block_threads) - warp % launch.block_warps * kWarp;
        threads[warp] = first_lanes(std::max(from_here, 0));
    }
    registers.reset();
    memory.reset();
    scheduler.reset(threads, number);
    launch.work += kWorkOfStart * launch.warps;
    barriers.reset();
    mbarriers.reset();
    warps.reset();
    tell(&Observer::started);
    timer_readings = launch.timer_readings;
    has_waited_ = false;
    gave_way_.clear();
    spin.reset();
    resume(false);
}

void Cluster::resume(bool must_wait) {
    must_wait_ = must_wait;
    rounds_ = 0;
    waiting_rounds_ = 0;
    retries_ = 0;
    carry_on();
}

void Cluster::carry_on() {
    launch.events.cluster = number;
    spin.resume();
}

Turn Cluster::run(u64 steps) {
    const u64 pause_at = launch.steps + launch.waiting_steps + steps;
    ThreadSet threads = nobody();
    Turn turn = Turn::paused;
    while (turn == Turn::paused && launch.steps + launch.waiting_steps < pause_at && !launch.wants_pause) {
        if (scheduler.ready.empty()) {
            turn = wake();
        } else if (const int pc = scheduler.take(threads, launch.work); scheduler.polls >= kPollsARound) {
            turn = rest(pc, threads);
        } else if (gives_way_at(pc) && !spin.is_idle() && (threads - gave_way_).any()) {
            turn = give_way(pc, threads);
        } else {
            if (gives_way_at(pc)) {
                gave_way_ -= threads;
            }
            run_block(pc, threads);
            spin.settle();
        }
    }
    return turn;
}

// Up to the end of the basic block, or to where the threads part or meet others.
void Cluster::run_block(int pc, ThreadSet& threads) {
    const int start = pc;
    const int stop = launch.program[pc].stop;
    const u64 warps_at_work = std::ranges::count_if(threads.words(), std::identity{});
    bool is_together = true;
    try {
        do {
            ++now;
            is_together = run_instruction(pc++, threads);
        } while (is_together && pc < stop && !scheduler.ready.has(pc) && !gives_way_at(pc));
    } catch (const Stop&) {
        launch.steps += pc - start;
        throw;
    }
    scheduler.send(pc, threads);
    (spin.is_waiting() && launch.config.clusters > 1 ? launch.waiting_steps : launch.steps) += pc - start;
    launch.work += warps_at_work * (pc - start);
    if (launch.config.max_work != 0 && launch.work > launch.config.max_work) {
        launch.events.stop("budget_spent", {{"pc", pc - 1}});
    }
    if (launch.steps > launch.config.max_steps || launch.waiting_steps > launch.config.max_steps + kFreeWaitingSteps) {
        launch.events.stop("step_limit", {{"pc", pc - 1}, {"polls", spin.is_waiting() || has_waited_}});
    }
}

// Leaves in `threads` those that go on to the next instruction. Returns whether they can do so at once.
bool Cluster::run_instruction(int pc, ThreadSet& threads) {
    const Instruction& instruction = launch.program[pc];
    const auto run_for = [&](ThreadSet& those) {
        if (instruction.is(Trait::watched) || instruction.is(Trait::store)) {
            tell(&Observer::runs, pc, those);
        }
        for (const Operation& each : instruction.operations) {
            operation = &each;
            trace(&Observer::computes, each, those);
            each.run(*this, each, those);
            if (instruction.diverts && !those.any()) {
                return;
            }
        }
    };
    if (instruction.guard < 0 && !instruction.diverts) {
        run_for(threads);
        return true;
    }
    if (instruction.guard >= 0) {
        trace(&Observer::guards, pc, threads);
    }
    ThreadSet running = instruction.guard < 0 ? threads : registers.where(instruction.guard, threads);
    if (instruction.is_guard_negated) {
        running = threads - running;
    }
    if (!running.any()) {
        return true;
    }
    if (!instruction.diverts) {
        run_for(running);
        return true;
    }
    const ThreadSet before = running;
    run_for(running);
    threads -= before;
    threads |= running;
    return running == before && !launch.wants_pause;
}

// A poll may return the first value that satisfies it, and then acquires nothing that is released later. So before a
// flag is set again, those who poll get to look. In some schedules others also get in between a test and the write.
Turn Cluster::give_way(int pc, const ThreadSet& threads) {
    gave_way_ |= threads;
    if (scheduler.resting.empty() && !scheduler.schedule.preempts()) {
        scheduler.send(pc, threads);
    } else {
        scheduler.send_all(scheduler.resting);
        scheduler.resting.add(pc, threads);
    }
    return launch.config.clusters > 1 ? Turn::interrupted : Turn::paused;
}

// These threads have used up their polls.
Turn Cluster::rest(int pc, const ThreadSet& threads) {
    const bool is_last = scheduler.ready.empty();
    const bool is_alone = is_last && scheduler.resting.empty();
    if (is_last) {
        scheduler.send_all(scheduler.resting);
    }
    scheduler.resting.add(pc, threads);
    scheduler.polls = 0;
    has_waited_ = spin.is_waiting();
    waiting_rounds_ = has_waited_ ? waiting_rounds_ + (is_last ? 1 : 0) : 0;
    if (!must_wait_ && waiting_rounds_ >= (is_alone ? 1 : 2)) {
        return Turn::yielded;
    }
    if (spin.is_stuck()) {
        if (!spin.is_stuck_again() && mbarriers.time_out()) {
            spin.restart();
            return Turn::paused;
        }
        return give_up();
    }
    return ++rounds_ >= kRoundsATurn ? Turn::yielded : Turn::paused;
}

// No thread is ready.
Turn Cluster::wake() {
    if (!scheduler.live.any()) {
        tell(&Observer::stopped);
        return Turn::finished;
    }
    if (progress_seen_ != scheduler.progress) {
        progress_seen_ = scheduler.progress;
        retries_ = 0;
    }
    if (!scheduler.resting.empty()) {
        scheduler.send_all(scheduler.resting);
        return Turn::paused;
    }
    if (retries_++ >= kFruitlessRetries) {
        return give_up();
    }
    spin.restart();
    return mbarriers.time_out() ? Turn::paused : give_up();
}

Turn Cluster::give_up() {
    if (!spin.reads_global) {
        report_waits();
        launch.events.stop("hang", {{"resident", 0}, {"unstarted", 0}});
    }
    return Turn::stuck;
}

void Cluster::report_waits() {
    launch.events.cluster = number;
    ThreadSet spinning = scheduler.ready.all(launch.warps);
    spinning |= scheduler.resting.all(launch.warps);
    if (const Spin::Read& read = spin.last_read; spinning.any()) {
        launch.events.add("spins", {{"pc", read.pc},
                                    {"threads", spinning},
                                    {"thread", read.thread},
                                    {"space", kSpaceNames[static_cast<int>(read.space)]},
                                    {"address", read.address}});
    }
    mbarriers.report_waits();
    warps.report_waits();
    barriers.report_waits();
}

} // namespace tlt
