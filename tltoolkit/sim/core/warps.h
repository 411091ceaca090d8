// Instructions at which the lanes of a warp, or the warps of a warpgroup, wait for each other.
#pragma once

#include <map>

#include "register_pool.h"
#include "registers.h"

namespace tlt {

class Warps {
  public:
    explicit Warps(Cluster& cluster);
    void reset();

    // For an `.aligned` instruction: makes `threads` the whole units of so many warps that are now here, and holds the
    // rest.
    void converge(int pc, ThreadSet& threads, int unit_warps);

    // For an instruction with a mask: the lanes that can now go on, by where they are. The rest are held.
    // Lanes meet those that run the same opcode with the same mask, even at another place in the program.
    const Parked& meet(int pc, int opcode, const ThreadSet& threads, Registers::Row masks);

    // What each lane of the warp last gave as its mask.
    const u32* masks(int warp) const { return &masks_[size_t{kWarp} * warp]; }

    // Threads have exited, so others may have less to wait for.
    void retry();
    void report_waits() const;

    RegisterPool register_pool;

  private:
    Cluster& cluster_;
    std::vector<u32> masks_;
    Parked converging_;
    std::map<int, Parked> meeting_; // by opcode
    Parked met_;
};

} // namespace tlt
