// The halves of release and acquire patterns that fences make.
//
// A release fence does nothing until a later strong write or arrival, which passes on what the thread knew at the
// fence. A strong read does nothing until a later acquire fence. The ISA has both halves in one thread. The classic
// last-block reduction has a barrier between them, so barriers and mbarriers carry a half to other threads.
#pragma once

#include <utility>

#include "clocks.h"

namespace tlt {

inline constexpr std::array kScopes{Scope::block, Scope::cluster, Scope::gpu};

class Fences {
  public:
    Fences(const Cluster& cluster, Clocks& clocks)
        : cluster_(cluster), clocks_(clocks), last_(cluster.launch.warps),
          threads_(cluster.launch.program.has(Trait::orders) ? cluster.launch.threads : 0) {}

    // Without a fence in the program, nothing here has any effect.
    bool are_used() const { return threads_ != 0; }

    void reset() { halves_.assign(Clocks::kCarried * threads_, 0); }

    void fence(const Instruction& instruction, Warp warp) {
        const auto scopes = std::span(kScopes).first(static_cast<size_t>(instruction.scope()) + 1);
        for (const Scope scope : instruction.is(Trait::acquires) ? scopes : scopes.first(0)) {
            clocks_.learn(warp, in_views(observed_in(scope), warp));
            each_own(observed_in(scope), warp, [&](Past past, Lanes lanes) {
                clocks_.learn({warp.number, lanes}, past);
                return Past{0};
            });
        }
        // A loop that fences while it polls has nothing new to release.
        const std::tuple state(&instruction, warp.lanes, clocks_.version() + accesses);
        if (instruction.is(Trait::releases) && std::exchange(last_[warp.number], state) != state) {
            clocks_.each_view({cluster_.launch.warps, warp}, [&](u32 /*view*/, const ThreadSet& those) {
                const auto leaves = per_lane<Past>([leaf = clocks_.publish(*those.begin())](int) { return leaf; });
                for (const Scope scope : scopes) {
                    blend(own(released_in(scope), warp), those[warp.number], leaves);
                }
            });
        }
    }

    // What release fences of at least this scope have made ready for these lanes to pass on.
    Past released(Warp warp, Scope scope) {
        return are_used() ? clocks_.history.join(in_views(released_in(scope), warp), all_own(released_in(scope), warp))
                          : 0;
    }

    // They get `past` at their next acquire fence of at least this scope.
    void observe(Warp warp, Scope scope, Past past) {
        Past* const observed = own(observed_in(scope), warp);
        for (const int lane : EachLane{warp.lanes}) {
            observed[lane] = clocks_.history.join(observed[lane], past);
        }
    }

    // The lanes have met, so what one has observed counts for all.
    void share_observed(Warp warp) {
        for (const Scope scope : kScopes) {
            if (const Past all = all_own(observed_in(scope), warp); all != 0) {
                blend(own(observed_in(scope), warp), warp.lanes, per_lane<Past>([&](int) { return all; }));
            }
        }
    }

    void carry(const ThreadSet& threads, Vector& into) {
        for (size_t half = 0; are_used() && half < Clocks::kCarried; ++half) {
            for (const Warp warp : threads) {
                into[clocks_.carried(half)] = clocks_.history.join(into[clocks_.carried(half)], all_own(half, warp));
            }
        }
    }

    // Their view now has all that they carried.
    void drop(const ThreadSet& threads) {
        for (size_t half = 0; are_used() && half < Clocks::kCarried; ++half) {
            for (const Warp warp : threads) {
                blend(own(half, warp), warp.lanes, {});
            }
        }
    }

    u64 accesses = 0; // but for strong reads

  private:
    static size_t released_in(Scope scope) { return static_cast<size_t>(scope); }
    static size_t observed_in(Scope scope) { return kScopes.size() + static_cast<size_t>(scope); }

    Past* own(size_t half, Warp warp) { return &halves_[half * threads_ + size_t{kWarp} * warp.number]; }

    // Replaces each value but zero by what `visit(value, lanes)` returns.
    template <typename Visit> void each_own(size_t half, Warp warp, Visit visit) {
        Past* const pasts = own(half, warp);
        for (Lanes rest = warp.lanes; rest != 0;) {
            const Past past = pasts[first_lane(rest)];
            const Lanes same = rest & lanes_where([&](int lane) { return pasts[lane] == past; });
            if (past != 0) {
                blend(pasts, same, per_lane<Past>([next = visit(past, same)](int) { return next; }));
            }
            rest &= ~same;
        }
    }

    // Lanes that fenced together pass on only their own accesses.
    Past all_own(size_t half, Warp warp) {
        Past all = 0;
        each_own(half, warp, [&](Past past, Lanes lanes) {
            past = half < kScopes.size() ? clocks_.history.narrowed(past, lanes) : past;
            all = clocks_.history.join(all, past);
            return past;
        });
        return all;
    }

    Past in_views(size_t half, Warp warp) const { return clocks_.in_any_view(warp, clocks_.carried(half)); }

    const Cluster& cluster_;
    Clocks& clocks_;
    std::vector<std::tuple<const Instruction*, Lanes, u64>> last_; // by warp
    size_t threads_;
    std::vector<Past> halves_; // what each thread has released in each scope, then what it has observed
};

} // namespace tlt
