// mbarriers: phases that end when the arrivals and the bytes are all in.
#pragma once

#include <deque>

#include "registers.h"

namespace tlt {

constexpr int kMostMbarriers = 512;
constexpr u32 kMbarrierBytes = 8;
constexpr s64 kHighestCount = (1 << 20) - 1; // of arrivals, and of bytes either way

struct Mbarrier {
    int number; // in the order of first use in the cluster
    u32 offset; // in the cluster's shared memory
    bool is_valid = false;
    int initialised_at = 0;
    int last_signalled_at = 0;
    s64 expected = 0;
    s64 pending = 0;
    s64 pending_bytes = 0;
    u32 phase = 0;
    int unawaited_copy = -1; // the last that landed, until a wait shows that its phase has ended
    u32 copy_phase = 0;
    Parked waiting{};
};

// How threads arrive. `phases` gets the phase that each arrived in.
struct Arrival {
    Registers::Row counts;
    Registers::Row bytes;
    bool expects_bytes;
    bool drops;
    bool must_be_own; // the mbarrier must be in their own block
    bool must_not_complete;
    u32* phases;
};

class Mbarriers {
  public:
    explicit Mbarriers(Cluster& cluster);
    void reset();

    // Stops the run unless the address is fit for an mbarrier.
    u32 offset_of(int pc, Space space, u64 address, int thread);

    void initialise(int pc, u32 offset, int thread, u32 count);
    void invalidate(int pc, u32 offset, int thread);

    // The mbarrier that these threads are about to use. Stops the run if there is none.
    Mbarrier& at(int pc, Space space, u64 address, const ThreadSet& threads);

    // Calls `visit(mbarrier, those)` for each that the address in `rows` names.
    template <typename Visit>
    void each(int pc, Space space, const Registers& registers, Words rows, const ThreadSet& threads, Visit visit) {
        for (const Warp warp : threads) {
            const Addresses some = registers.addresses(rows, warp.number);
            std::ranges::copy(per_lane<u64>([&](int lane) { return some[lane]; }),
                              &addresses_[size_t{kWarp} * warp.number]);
        }
        partition(
            threads, [&](int thread) { return addresses_[thread]; },
            [&](u64 address, const ThreadSet& those) {
                // One address of the block's own memory is a different mbarrier in each block.
                for (ThreadSet rest = those; rest.any();) {
                    const ThreadSet some = space == Space::shared ? in_first_block(rest) : rest;
                    rest -= some;
                    visit(at(pc, space, address, some), some);
                }
            });
    }

    void arrive(int pc, Mbarrier& mbarrier, const ThreadSet& threads, const Arrival& arrival);
    void transact(int pc, Mbarrier& mbarrier, s64 more_bytes);
    // A copy has landed.
    void deliver(int pc, Mbarrier& mbarrier, s64 bytes);

    // Returns whether the threads pass. If not, it leaves in `threads` those that give up for now, and holds the rest.
    bool test(int pc, Mbarrier& mbarrier, ThreadSet& threads, u32 parity);

    // Lets all who wait give up once, since they may have other things to do. Returns whether there were any.
    bool time_out();
    void report_waits() const;

    const std::deque<Mbarrier>& all() const { return mbarriers_; }

  private:
    Mbarrier* find(u32 offset);
    // Ends the mbarrier at `offset`, if there is one. Stops the run if it is still in use.
    void retire(int pc, u32 offset, int thread);
    void require_own(int pc, u32 offset, const ThreadSet& threads) const;
    ThreadSet in_first_block(const ThreadSet& threads) const;

    Cluster& cluster_;
    std::deque<Mbarrier> mbarriers_;
    std::vector<u64> addresses_;
    ThreadSet timed_out_; // their next test gives up if it cannot pass
};

} // namespace tlt
