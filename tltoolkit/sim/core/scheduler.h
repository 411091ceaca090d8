// Which threads are at which instruction, and which of them run next.
#pragma once

#include "program.h"
#include "schedule.h"

namespace tlt {

// Threads at one instruction run together. Those earliest in the program go first, so branches join again.
// Unless the schedule has all warps in step, that holds for one warp at a time.
// A live thread that is neither ready nor resting waits at a barrier, which holds it.
class Scheduler {
  public:
    Scheduler(const Program& program, int warps, u64 number)
        : schedule(number, warps), live(warps), program_(program) {}

    void reset(const ThreadSet& threads, u64 cluster) {
        schedule.reset(cluster);
        live = threads;
        ready.clear();
        resting.clear();
        ready.add(0, threads);
        polls = 0;
    }

    void send(int pc, const ThreadSet& threads) { ready.add(pc, threads); }

    // Sends them to the instruction that they are at, or `step` further.
    void send_all(Parked& parked, int step = 0) {
        for (const Group& group : parked) {
            ready.add(group.pc + step, group.threads);
        }
        parked.clear();
    }

    // Moves the threads that are to run next into `threads`, and returns where they are.
    int take(ThreadSet& threads, u64 work) {
        if (!schedule.is_in_step()) {
            return take_one_warp(threads, work);
        }
        const int pc =
            std::ranges::min_element(ready, {}, [&](const Group& each) { return program_[each.pc].rank; })->pc;
        threads.clear();
        ready.take(pc, threads);
        return pc;
    }

    Schedule schedule;
    ThreadSet live;
    Parked ready;
    Parked resting;   // those that have had a long turn, and go on when no other can
    int polls = 0;    // in this turn
    u64 progress = 0; // counts whatever could end a wait on an mbarrier

  private:
    int take_one_warp(ThreadSet& threads, u64 work) {
        const ThreadSet all = ready.all(live.warps());
        const int warp = schedule.choose([&](int each) { return all[each] != 0; }, work);
        const Group& group = *std::ranges::min_element(
            ready, {}, [&](const Group& each) { return std::pair(each.threads[warp] == 0, program_[each.pc].rank); });
        const int pc = group.pc;
        threads = group.threads.within(warp, 1);
        ready.remove(threads);
        return pc;
    }

    const Program& program_;
};

} // namespace tlt
