// What the race detector remembers of global memory.
//
// The accesses to a cell form *runs* in which none conflicts with another: reads, strong accesses, or writes of one
// value. Each access of a run has been held against the run before, so only the last two runs matter. A cell links to
// the newest visit of its last run.
//
// One visit serves all the cells of a warp's access that had the same past. A link says by how many lanes to turn it.
#pragma once

#include "cells.h"
#include "clocks.h"

namespace tlt {

enum class RunOf : u8 { reads, strong, writes };

// The number of a visit, times 32, plus the turn. Zero leads nowhere.
using Link = u32;

struct Visit {
    u32 life;
    Time time;
    int pc;
    Lanes lanes;
    Link next;   // in the run
    Link before; // the run before; only that of a cell's newest visit is valid
    u16 warp;    // or the mbarrier, if that is the kind
    Kind kind;
    Use use : 2;
    RunOf run : 2;
    bool is_of_one_cluster : 1 = false; // it and the rest of its run, by threads themselves

    bool operator==(const Visit&) const = default;
};

class Visits {
  public:
    // Stands for visits that were dropped to save memory.
    static constexpr Link kGap = kWarp;

    static bool is_visit(Link link) { return link >= 2 * kWarp; }
    static Link turned(Link link, u32 lanes) {
        return is_visit(link) ? (link & -kWarp) | (link + lanes) % kWarp : link;
    }

    const Visit& operator[](Link link) const { return visits_[link / kWarp]; }
    Lanes lanes(Link link) const { return std::rotl((*this)[link].lanes, static_cast<int>(link % kWarp)); }
    Link next(Link link) const { return turned((*this)[link].next, link); }
    Link before(Link link) const { return turned((*this)[link].before, link); }

    Link add(Visit visit) {
        const Visit& next = (*this)[visit.next]; // a gap is of no one cluster
        visit.is_of_one_cluster =
            visit.kind == Kind::thread && (visit.next == 0 || (next.is_of_one_cluster && next.life == visit.life));
        const int turn = first_lane(visit.lanes);
        visit.lanes = std::rotr(visit.lanes, turn);
        visit.next = turned(visit.next, -turn);
        visit.before = turned(visit.before, -turn);
        if (!(visits_[last_] == visit)) {
            last_ = allocate();
            visits_[last_] = visit;
        }
        return last_ * kWarp + turn;
    }

    // Whether any later write must race with it: its cluster has ended, and has released nothing since.
    bool is_stranded(Link link, History& history) const {
        const History::Life& life = history.life((*this)[link].life);
        return life.is_over && life.last_release < (*this)[link].time;
    }

    // Only between accesses, when all links are in cells.
    void tidy(History& history) {
        if (free_ == 0 && visits_.size() >= std::max<size_t>(limit_, bytes_touched / sizeof(Visit) / 2)) {
            collect(history);
        }
    }

    Cells cells;
    u64 bytes_touched = 0;

  private:
    static constexpr size_t kLeastLimit = 1 << 20;

    u32 allocate();
    void collect(History& history);
    size_t mark(History& history, size_t longest_run, std::vector<bool>& is_live);

    Growing<Visit> visits_{2};
    u32 last_ = 0;
    u32 free_ = 0; // the others follow by `next`
    size_t limit_ = kLeastLimit;
};

} // namespace tlt
