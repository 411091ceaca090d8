#include "held_races.h"

namespace tlt {

void HeldRaces::reset() {
    barriers_ = 0;
    arrived_.clear();
}

void HeldRaces::add(const Side& earlier, const Side& later, u32 offset) {
    const bool is_in_warp = earlier.thread / kWarp == later.thread / kWarp;
    const Race race{earlier, later, offset, is_in_warp, barriers_};
    const auto [pair, is_new] = pairs_.try_emplace({earlier.pc, later.pc, is_in_warp}, races_.size());
    if (is_new) {
        races_.push_back(race);
    } else if (Race& first = races_[pair->second]; !earlier.writes && first.later.time == later.time) {
        // Of the reads that one instruction overwrites, name the first.
        const auto order = [](const Side& side) { return std::pair(side.time, side.thread); };
        first = order(earlier) < order(first.earlier) ? race : first;
    }
}

void HeldRaces::note_signal(const Mbarrier& mbarrier, const ThreadSet& threads, bool expects_bytes) {
    if (arrived_.empty()) {
        arrived_.resize(cluster_.launch.threads);
        clocks_.clear(signalled_);
    }
    threads.each_thread([&](int thread) { arrived_[thread] = cluster_.now; });
    clocks_.release(threads, signalled_);
    if (!expects_bytes) {
        users_of(mbarrier).arrivers |= threads;
    }
}

HeldRaces::Users& HeldRaces::users_of(const Mbarrier& mbarrier) {
    return users_.try_emplace(mbarrier.number, Users{cluster_.nobody(), cluster_.nobody()}).first->second;
}

// Itself, or through a thread that knew of its access.
bool HeldRaces::signals(const Side& side) const {
    const bool is_thread = clocks_.kind(side.agent) != Kind::mbarrier;
    return !arrived_.empty() &&
           ((is_thread && arrived_[side.thread] > side.time) || signalled_[side.agent] >= side.time);
}

void HeldRaces::report() {
    // Of one instruction's races, those with writes come before those with reads, and those across warps first.
    std::ranges::sort(races_, {}, [](const Race& race) {
        return std::tuple(race.later.time, race.earlier.time == race.later.time, !race.earlier.writes, race.earlier.pc,
                          race.is_in_warp);
    });
    for (const Race& race : races_) {
        report(race);
    }
    races_.clear();
    pairs_.clear();
    users_.clear();
}

void HeldRaces::report(const Race& race) {
    const auto& [earlier, later, offset, is_in_warp, barriers] = race;
    const Side& writer = earlier.writes ? earlier : later;
    const Side& other = earlier.writes ? later : earlier;
    const bool share_mbarrier = std::ranges::any_of(users_, [&](const auto& each) {
        return each.second.arrivers.has(writer.thread) && each.second.waiters.has(other.thread);
    });
    const bool is_own_wgmma =
        clocks_.kind(earlier.agent) == Kind::wgmma && earlier.agent == clocks_.agent(Kind::wgmma, later.thread);
    int variant = 0;
    for (const bool fact : {is_in_warp, signals(writer), signals(other), share_mbarrier, is_own_wgmma}) {
        variant = 2 * variant + (fact ? 1 : 0);
    }
    Events& events = cluster_.launch.events;
    if (events.is_new("race", earlier.pc, later.pc, variant)) {
        const auto name_of = [&](const Side& side) { return kKindNames[static_cast<int>(clocks_.kind(side.agent))]; };
        events.add("race", {{"earlier_pc", earlier.pc},
                            {"earlier_thread", earlier.thread},
                            {"earlier_agent", name_of(earlier)},
                            {"earlier_writes", earlier.writes},
                            {"later_pc", later.pc},
                            {"later_thread", later.thread},
                            {"later_agent", name_of(later)},
                            {"later_writes", later.writes},
                            {"offset", offset},
                            {"barriers", barriers},
                            {"is_in_warp", is_in_warp},
                            {"writer_signals", signals(writer)},
                            {"other_signals", signals(other)},
                            {"share_mbarrier", share_mbarrier},
                            {"is_own_wgmma", is_own_wgmma}});
    }
}

} // namespace tlt
