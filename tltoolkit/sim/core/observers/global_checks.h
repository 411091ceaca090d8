// Hold an access to global memory against a run of earlier ones, and report the pairs that nothing orders.
#pragma once

#include "detectors.h"
#include "global_pairs.h"

namespace tlt {

// The access in hand, at one of its cells.
struct Visitor {
    Visit visit{};
    const Instruction* instruction = nullptr;
    int warp = 0;
    u64 address = 0;
    bool is_map = false;
};

class GlobalChecks {
  public:
    GlobalChecks(const Cluster& cluster, const Knowledge& knowledge, const Visitor& now, GlobalPairs& pairs)
        : cluster_(cluster), program_(cluster.launch.program), knowledge_(knowledge), clocks_(knowledge.clocks),
          history_(clocks_.history), visits_(cluster.launch.records->visits), now_(now), pairs_(pairs) {}

    void check(Link run, Lanes lanes) {
        if (run == 0 || lanes == 0 || (visits_[run].run == RunOf::strong && joins_strong_run(visits_[run]))) {
            return;
        }
        if (now_.visit.use == Use::read) {
            check_route(run);
        }
        if (now_.visit.use == Use::read && visits_[run].run == RunOf::writes) {
            check_any(run);
        } else if (!is_known_to_view(run)) {
            check_all(run, lanes);
        }
    }

    bool joins_strong_run(const Visit& last) const {
        const Scope scope = now_.instruction->scope();
        const Launch& launch = cluster_.launch;
        const bool is_same_block = launch.block_of(last.warp * kWarp) == launch.block_of(now_.warp * kWarp);
        return now_.instruction->is(Trait::strong) && program_[last.pc].scope() == scope &&
               (scope == Scope::gpu || (last.life == now_.visit.life && (scope == Scope::cluster || is_same_block)));
    }

    Agent agent_of(const Visit& visit, int lane) const {
        return clocks_.agent(visit.kind, visit.kind == Kind::mbarrier ? visit.warp : visit.warp * kWarp + lane);
    }

    // The lanes of this access that are not ordered after any lane of that visit.
    Lanes unordered_lanes(Link link) const { return not_after(link, now_.visit.lanes); }

    // The lanes that come after none of the strong reads in a run of reads. Each of those saw the whole run before.
    Lanes not_after_polls(Link link) const {
        Lanes lanes = now_.visit.lanes;
        for (; lanes != 0 && Visits::is_visit(link); link = visits_.next(link)) {
            lanes = program_[visits_[link].pc].is(Trait::observes) ? not_after(link, lanes) : lanes;
        }
        return lanes;
    }

    GlobalPairs::Pair pair_with(const Visit& visit, int lane, int own) const {
        const bool lacks_only_acquire =
            visit.life != now_.visit.life && now_.visit.use == Use::read &&
            clocks_.knows(knowledge_.tickets, visit.life, agent_of(visit, lane), visit.time);
        return {now_.visit,   now_.warp * kWarp + own,
                visit,        visit.kind == Kind::mbarrier ? -1 : visit.warp * kWarp + lane,
                now_.address, lacks_only_acquire};
    }

  private:
    bool knows_of(const Visit& visit, Agent agent, int thread) const {
        return visit.life == now_.visit.life
                   ? clocks_.is_ordered(agent, visit.time, thread)
                   : clocks_.knows(clocks_.view(thread).known.back(), visit.life, agent, visit.time);
    }

    // A load has read its tensor map once its group has been waited for, or once it or a later load has landed.
    bool has_landed(const Visit& visit, int thread) const {
        const bool is_map_read = visit.kind == Kind::bulk && program_[visit.pc].is(Trait::bulk_load);
        for (size_t number = 0; is_map_read && number < cluster_.mbarriers.all().size(); ++number) {
            if (knows_of(visit, clocks_.agent(Kind::mbarrier, static_cast<int>(number)), thread)) {
                return true;
            }
        }
        return false;
    }

    // A warp that stays whole has loaded for all its lanes before any of them stores.
    bool follows_own_load(const Visit& visit) const {
        return cluster_.launch.config.warps_stay_whole != 0 && visit.life == now_.visit.life &&
               visit.warp == now_.warp && visit.use == Use::read && visit.kind == Kind::thread &&
               now_.visit.use != Use::read && now_.visit.kind == Kind::thread;
    }

    bool is_before(const Visit& visit, int lane, int thread) const {
        return knows_of(visit, agent_of(visit, lane), thread) || has_landed(visit, thread) || follows_own_load(visit) ||
               (visit.life == now_.visit.life && now_.visit.use != Use::read && visit.kind == Kind::thread &&
                clocks_.is_out_of_the_way(visit.warp * kWarp + lane, visit.time, visit.use == Use::read, thread));
    }

    Lanes not_after(Link link, Lanes lanes) const {
        for (const int own : EachLane{lanes}) {
            for (const int lane : EachLane{visits_.lanes(link)}) {
                if (is_before(visits_[link], lane, now_.warp * kWarp + own)) {
                    lanes &= ~kLaneBit[own];
                    break;
                }
            }
        }
        return lanes;
    }

    bool are_in_scope(const Visit& visit) const {
        const Instruction& other = program_[visit.pc];
        return clocks_.are_in_scope(other, visit.warp * kWarp, *now_.instruction, now_.warp * kWarp) &&
               (visit.life == now_.visit.life || std::min(other.scope(), now_.instruction->scope()) == Scope::gpu);
    }

    // Many warps may read a sum that many have added to. Those with one view need the run to be gone through only once.
    bool is_known_to_view(Link run) {
        const Clocks::View* view = clocks_.common_view({now_.warp, now_.visit.lanes});
        const Visit& newest = visits_[run];
        if (view == nullptr || newest.run != RunOf::strong || program_[newest.pc].is(Trait::observes)) {
            return false;
        }
        const std::tuple key(run, newest.life, newest.time, now_.visit.life, view->serial);
        for (Link link = run; key != known_run_ && link != 0; link = visits_.next(link)) {
            const Visit& visit = visits_[link];
            const auto is_known = [&](int lane) {
                const Agent agent = agent_of(visit, lane);
                return (visit.life == now_.visit.life && visit.time <= view->known[agent]) ||
                       clocks_.knows(view->known.back(), visit.life, agent, visit.time);
            };
            if (link == Visits::kGap || those_of(visits_.lanes(link), is_known) != visits_.lanes(link)) {
                return false;
            }
        }
        known_run_ = key;
        return true;
    }

    // The accesses that were dropped behind a visit are older than it. If they are all of its cluster, it is enough to
    // come after all that cluster's threads.
    bool is_after_cluster(const Visit& visit, int thread) {
        const Launch& launch = cluster_.launch;
        const std::tuple key(visit.life, now_.visit.life, clocks_.view(thread).serial);
        if (!visit.is_of_one_cluster || (key == known_cluster_ && visit.time <= known_time_)) {
            return visit.is_of_one_cluster;
        }
        for (int other = 0; other < launch.threads; ++other) {
            const bool exists = static_cast<u64>(other % (launch.block_warps * kWarp)) < launch.config.block_threads;
            if (exists && !knows_of(visit, other, thread)) {
                return false;
            }
        }
        known_cluster_ = key;
        known_time_ = visit.time;
        return true;
    }

    // A reader needs only one of those who wrote its value.
    void check_any(Link run) {
        Lanes lanes = is_reported(visits_[run]) ? 0 : now_.visit.lanes;
        Link link = run;
        for (; lanes != 0 && Visits::is_visit(link); link = visits_.next(link)) {
            lanes = not_after(link, lanes);
        }
        for (const int own : EachLane{lanes}) {
            if (link == Visits::kGap) {
                return report("unchecked_access", run, own);
            }
            if (!pairs_.add_race(pair_with(visits_[run], first_lane(visits_.lanes(run)), own))) {
                return;
            }
        }
    }

    // Whoever comes after a strong read also comes after the strong writes that it could see.
    void check_all(Link run, Lanes unaware) {
        Link link = run;
        Link last = run;
        for (; Visits::is_visit(link) && (unaware != 0 || now_.visit.use != Use::read); link = visits_.next(link)) {
            const Visit& visit = visits_[last = link];
            const bool conflicts = (visit.use != Use::read || now_.visit.use != Use::read) && !are_in_scope(visit);
            if (conflicts && is_reported(visit)) {
                return;
            }
            if (conflicts) {
                check_one(link, visit.use == Use::read ? now_.visit.lanes : unaware);
            }
            if (visit.run == RunOf::strong && program_[visit.pc].is(Trait::observes)) {
                unaware = not_after(link, unaware);
            }
        }
        if (link == Visits::kGap && unaware != 0 &&
            !is_after_cluster(visits_[last], now_.warp * kWarp + first_lane(unaware))) {
            report("unchecked_access", run, first_lane(unaware));
        }
    }

    // The lanes of an atomic take turns, so one that has observed the others stands for them.
    void check_one(Link link, Lanes lanes) {
        const Visit& visit = visits_[link];
        const Lanes theirs = visits_.lanes(link);
        const bool has_last = visit.use == Use::update && program_[visit.pc].is(Trait::observes);
        for (const int own : EachLane{lanes}) {
            for (const int lane : EachLane{has_last ? std::bit_floor(theirs) : theirs}) {
                if (!is_before(visit, lane, now_.warp * kWarp + own) && !pairs_.add_race(pair_with(visit, lane, own))) {
                    return;
                }
            }
        }
    }

    // The read-only cache and the async proxy need not see a write, even where it is ordered. Of the proxy fence, this
    // asks only that one of the two clusters has run one in time.
    void check_route(Link run) {
        const Visit& write = visits_[run];
        const bool is_copy = now_.instruction->is(Trait::async_proxy) && write.kind == Kind::thread;
        if (write.use == Use::read || !(is_copy || now_.instruction->is(Trait::read_only)) || is_reported(write) ||
            unordered_lanes(run) != 0) {
            return;
        }
        const bool is_fenced =
            history_.life(write.life).last_global_proxy_fence > write.time ||
            (write.life != now_.visit.life && history_.life(now_.visit.life).last_global_proxy_fence != 0);
        if (!is_copy || (!is_fenced && !now_.is_map)) {
            report(is_copy ? "unfenced_global_write" : "stale_read", run, first_lane(now_.visit.lanes));
        }
    }

    bool is_reported(const Visit& visit) const { return pairs_.has_race(now_.visit.pc, visit.pc); }

    void report(const char* kind, Link link, int own) {
        pairs_.add(kind, pair_with(visits_[link], first_lane(visits_.lanes(link)), own));
    }

    const Cluster& cluster_;
    const Program& program_;
    const Knowledge& knowledge_;
    const Clocks& clocks_;
    History& history_;
    const Visits& visits_;
    const Visitor& now_;
    GlobalPairs& pairs_;

    // What the last long checks have shown, and for which view.
    std::tuple<Link, u32, Time, u32, u32> known_run_;
    std::tuple<u32, u32, u32> known_cluster_;
    Time known_time_ = 0;
};

} // namespace tlt
