// One cluster of blocks on the card. A launch with no clusters has clusters of one block.
#pragma once

#include "barriers.h"
#include "launch.h"
#include "mbarriers.h"
#include "memory.h"
#include "observer.h"
#include "scheduler.h"
#include "spin.h"
#include "warps.h"

namespace tlt {

// Counts the instructions of a cluster, from 1.
using Time = u32;

// How a cluster's turn ended.
enum class Turn : u8 {
    finished,
    paused,      // for the caller of the core; the same cluster must go on
    yielded,     // it polls global memory, so others should get to write that
    interrupted, // it is about to set a flag, and another cluster may first see things as they are
    stuck,       // it cannot go on until another cluster changes global memory
};

class Cluster {
  public:
    // `slot` numbers the clusters that the card holds at once.
    Cluster(Launch& owner, int slot);
    Cluster(const Cluster&) = delete;
    Cluster& operator=(const Cluster&) = delete;

    void start(u64 cluster_number);
    // Its turn has come round again. If it `must_wait`, no other cluster has anything better to do.
    void resume(bool must_wait);
    // Goes on with the turn that was interrupted.
    void carry_on();
    // Pauses after about `steps`. Throws `Stop` at a fault, a hang or the limit on steps.
    Turn run(u64 steps);
    // Says who waits for what.
    void report_waits();

    ThreadSet nobody() const { return ThreadSet(launch.warps); }
    ThreadSet only(int thread) const { return {launch.warps, {thread / kWarp, kLaneBit[thread % kWarp]}}; }

    template <typename... Parameters, typename... Arguments>
    void tell(void (Observer::*event)(Parameters...), const Arguments&... arguments) {
        for (const auto& observer : observers_) {
            (*observer.*event)(arguments...);
        }
    }

    template <typename... Parameters, typename... Arguments>
    void trace(void (Observer::*event)(Parameters...), const Arguments&... arguments) {
        if (tracer != nullptr) [[unlikely]] {
            (tracer->*event)(arguments...);
        }
    }

    void tell(const Access& access) {
        launch.work += kWorkOfAccess;
        for (Observer* observer : watchers_[static_cast<int>(access.space)]) {
            observer->accessed(access);
        }
    }

    bool are_in_step(int warp, int other) const {
        return std::ranges::all_of(observers_,
                                   [&](const auto& observer) { return observer->are_in_step(warp, other); });
    }

    const Instruction& instruction() const { return launch.program[operation->pc]; }

    // A write has changed memory in this space.
    void note_change(Space space) {
        spin.note_change(space);
        launch.global.changes += space == Space::global ? 1 : 0;
    }

    Launch& launch;
    const int slot;
    u64 number = 0;
    Time now = 0;
    u64 timer_readings = 0;               // a cluster does not age while others run
    const Operation* operation = nullptr; // the one that runs
    Observer* tracer = nullptr;           // one that has asked to be told how values flow
    Registers registers;
    Memory memory;
    Scheduler scheduler;
    Barriers barriers;
    Mbarriers mbarriers;
    Warps warps;
    Spin spin;

  private:
    static constexpr u64 kWorkOfAccess = 4;

    void run_block(int pc, ThreadSet& threads);
    bool run_instruction(int pc, ThreadSet& threads);
    bool gives_way_at(int pc) const {
        return !scheduler.schedule.is_in_step() && launch.program[pc].is(Trait::sets_flag);
    }
    Turn give_way(int pc, const ThreadSet& threads);
    Turn rest(int pc, const ThreadSet& threads);
    Turn wake();
    Turn give_up();

    std::vector<std::unique_ptr<Observer>> observers_;
    std::array<std::vector<Observer*>, kSpaceNames.size()> watchers_;
    ThreadSet gave_way_; // at the instruction where they are
    bool must_wait_ = false;
    bool has_waited_ = false; // in the last round
    int waiting_rounds_ = 0;  // in a row
    int rounds_ = 0;          // of polls, in this turn
    int retries_ = 0;         // of waits on mbarriers, since the last progress
    u64 progress_seen_ = 0;
};

} // namespace tlt
