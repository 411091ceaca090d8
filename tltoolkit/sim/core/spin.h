// Tell threads that spin on memory from threads that work.
//
// A read is stale if its instruction last read the same value at the same place. A cluster whose reads of global memory
// are all stale is probably waiting, and others should run.
//
// A cluster that comes back to a state it was in, with no memory changed since, is stuck: it will go round for ever
// unless another cluster writes what it reads. The state is where its threads are, and the rows that steer their loops.
// A count of the tries does not steer, unless the loop acts on it.
#pragma once

#include <unordered_set>
#include <vector>

#include "access.h"

namespace tlt {

class Cluster;

class Spin {
  public:
    struct Read {
        int pc = -1;
        int thread = 0;
        Space space = Space::generic; // as the instruction names it
        u64 address = 0;
    };

    explicit Spin(Cluster& cluster) : cluster_(cluster) {}
    void reset();
    // Another cluster has run.
    void resume();

    // Memory has changed, or something else that the state leaves out.
    void note_change(Space space = Space::shared) {
        has_changed_ = true;
        stale_idle_ = 0;
        stale_global_ = space == Space::global ? 0 : stale_global_;
    }
    void note_timer() { ++timer_readings_; }
    // The first of an instruction's accesses stands for all.
    void note_read(const Access& access, u64 address);

    // After each basic block.
    void settle() {
        if (has_changed_) {
            restart();
        }
    }
    // Forgets the states so far.
    void restart();

    bool is_waiting() const { return stale_global_ >= kStaleToWait; }
    // The same for reads in any space.
    bool is_idle() const { return is_waiting() || stale_idle_ >= kStaleToWait; }
    // Whether a word that it has been waiting on has changed.
    bool has_news() const;
    void watch_polled_words();
    void forget_polled_words() { watched_.clear(); }

    // When threads have used up their polls: whether the cluster has been in this state before.
    bool is_stuck() { return repeats(states_); }
    // Whether it was stuck in this state before, with no change since, whatever was tried in between.
    bool is_stuck_again() { return repeats(stuck_states_); }

    bool reads_global = false; // since the last restart
    Read last_read;

  private:
    static constexpr int kStaleToWait = 8;

    struct Word {
        const u8* host = nullptr;
        u32 size = 0;
        u64 value = 0;
        bool is_polled = false;

        u64 now() const;
    };

    bool repeats(std::unordered_set<u64>& states) const;
    u64 fingerprint() const;

    Cluster& cluster_;
    bool has_changed_ = false;
    u32 noted_at_ = 0;
    int stale_global_ = 0; // in a row, and since the cluster last wrote global memory
    int stale_idle_ = 0;   // in a row, in any space, and since any change
    u64 timer_readings_ = 0;
    std::array<Word, 64> words_; // what each instruction last read, by the low bits of its number
    std::vector<Word> watched_;
    std::unordered_set<u64> states_;
    std::unordered_set<u64> stuck_states_;
};

} // namespace tlt
