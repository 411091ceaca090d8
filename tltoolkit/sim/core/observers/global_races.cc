// Find accesses to global memory that nothing orders, within a cluster and between clusters.
#include <numeric>

#include "detectors.h"
#include "global_pairs.h"

namespace tlt {
namespace {

class GlobalRaces : public Observer {
  public:
    GlobalRaces(Cluster& cluster, const Knowledge& knowledge)
        : cluster_(cluster), program_(cluster.launch.program), knowledge_(knowledge), clocks_(knowledge.clocks),
          history_(clocks_.history), visits_(cluster.launch.records->visits), pairs_(cluster, history_) {}

    bool watches(Space space) const override { return space == Space::global; }

    void accessed(const Access& access) override {
        begin(access.request, access.warp);
        const u32 size = access.request.size;
        if (access.request.use != Use::read) {
            pairs_.note_store(access);
        }
        if (access.is_dense && access.items == kAllLanes && visit_whole_warp(access.address + access.lowest, size)) {
            return;
        }
        for (Lanes rest = access.items; rest != 0;) {
            const u32 offset = access.offsets[first_lane(rest)];
            const Lanes same = access.is_dense
                                   ? rest & -rest
                                   : rest & lanes_where([&](int item) { return access.offsets[item] == offset; });
            rest &= ~same;
            address_ = access.address + offset;
            now_.lanes = same;
            changes_ = (same & access.changed) != 0;
            if (const Lanes differing = same & (same - 1) & access.changed;
                differing != 0 && now_.run == RunOf::writes) {
                pairs_.add_race(pair_with(now_, first_lane(same), first_lane(differing)));
            }
            visit(size);
        }
    }

    void reached(const Stretch& stretch) override {
        begin(stretch.request, stretch.thread / kWarp);
        now_.lanes = kLaneBit[stretch.thread % kWarp];
        changes_ = stretch.changes;
        is_map_ = stretch.position < 0;
        for (u64 done = 0; done < stretch.request.size;) {
            address_ = stretch.address + done;
            const u64 size =
                std::min(stretch.request.size - done, Cells::kSegmentBytes - address_ % Cells::kSegmentBytes);
            visit(size);
            done += size;
        }
    }

    void stopped() override { pairs_.report_held(); }

  private:
    void begin(const Request& request, int warp) {
        visits_.tidy(history_);
        instruction_ = &program_[request.pc];
        warp_ = warp;
        const bool reads = request.use == Use::read;
        const Kind kind = request.unit == Unit::bulk && !reads ? Kind::bulk_write : kind_of(request.unit);
        const RunOf writing = instruction_->is(Trait::strong) ? RunOf::strong : RunOf::writes;
        const auto index = static_cast<u16>(kind == Kind::mbarrier ? request.mbarrier : warp);
        now_ = Visit{
            clocks_.life, cluster_.now, request.pc, 0, 0, 0, index, kind, request.use, reads ? RunOf::reads : writing};
        settled_ = 0;
        last_.old = 0;
        is_map_ = false;
    }

    // Most accesses are the first to their bytes, or read what an earlier cluster has only read.
    bool visit_whole_warp(u64 address, u32 size) {
        if (address % Cells::kSegmentBytes + u64{kWarp} * size > Cells::kSegmentBytes ||
            visits_.cells.at(address, size).size() != 1) {
            return false;
        }
        Link* const links = visits_.cells.at(address, size).data();
        if (lanes_where([&](int lane) { return links[lane] / kWarp != links[0] / kWarp; }) != 0) {
            return false;
        }
        if (links[0] == 0) {
            now_.lanes = 1;
            std::iota(links, links + kWarp, visits_.add(now_));
            visits_.bytes_touched += u64{kWarp} * size;
            return true;
        }
        return is_settled(links[0]);
    }

    bool is_settled(Link link) {
        if (now_.use == Use::read && link / kWarp != settled_ && visits_[link].run == RunOf::reads &&
            visits_[link].before == 0 && visits_.is_stranded(link, history_)) {
            settled_ = link / kWarp;
        }
        return link / kWarp == settled_;
    }

    void visit(u64 size) {
        const std::span<Link> links = visits_.cells.at(address_, size);
        const u64 cell_bytes = visits_.cells.cell_bytes();
        Link old = ~Link{0};
        Link fresh = 0;
        for (Link& link : links) {
            if (link != old) {
                old = link;
                fresh = link == 0 ? add(now_.run, 0, 0) : follow_like_last(link);
            }
            visits_.bytes_touched += link == 0 ? cell_bytes : 0;
            link = fresh;
            address_ += cell_bytes;
        }
    }

    Link add(RunOf run, Link next, Link before) {
        Visit visit = now_;
        visit.run = run;
        visit.next = next;
        visit.before = before;
        return visits_.add(visit);
    }

    // Neighbouring lanes mostly find the same past, each from its own side.
    Link follow_like_last(Link link) {
        if (is_settled(link)) {
            return link;
        }
        const int lane = first_lane(now_.lanes);
        const Link old = Visits::turned(link, -lane);
        const bool is_alone = std::has_single_bit(now_.lanes);
        if (is_alone && old == last_.old && changes_ == last_.changes) {
            return Visits::turned(last_.fresh, lane);
        }
        const Link fresh = follow(link);
        if (is_alone && needs_no_clock(link)) {
            last_ = {old, Visits::turned(fresh, -lane), changes_};
        }
        return fresh;
    }

    // Whether it reads what only other clusters have read, or follows only its own thread's ordinary access.
    bool needs_no_clock(Link link) const {
        const Visit& last = visits_[link];
        if (last.life != now_.life) {
            return now_.use == Use::read && last.run == RunOf::reads && last.before == 0;
        }
        const bool are_ordinary = now_.kind == Kind::thread && last.kind == Kind::thread && now_.run != RunOf::strong &&
                                  last.run != RunOf::strong;
        const bool skips_before = last.run == RunOf::writes || last.before == 0 || (now_.use != Use::read && changes_);
        return are_ordinary && skips_before && last.next == 0 && last.warp == now_.warp &&
               visits_.lanes(link) == now_.lanes;
    }

    // Holds the access against a cell's past, and returns what the cell is to hold.
    Link follow(Link newest) {
        const Visit last = visits_[newest];
        const Link before = visits_.before(newest);
        const bool repeats = now_.run == RunOf::writes && !changes_;
        if (last.run == RunOf::strong ? joins_strong_run(last) : last.run == RunOf::reads && now_.use == Use::read) {
            const bool follows_flag = last.run == RunOf::reads && before != 0 && visits_[before].run == RunOf::strong;
            check(before, follows_flag && !instruction_->is(Trait::strong) ? not_after_polls(newest) : now_.lanes);
            const bool is_harmless = last.run == RunOf::reads && !follows_flag;
            const bool adds_nothing = visits_.is_stranded(newest, history_) &&
                                      (last.run == RunOf::reads || last.use != Use::read) &&
                                      (is_harmless || !instruction_->is(Trait::observes));
            return adds_nothing ? newest : add(last.run, without_covered(newest), before);
        }
        // Several threads may store one value. That also changes nothing for those who have read it meanwhile.
        if (repeats && last.run == RunOf::writes && (last.next != 0 || unordered_lanes(newest) != 0)) {
            check(before, now_.lanes);
            return add(RunOf::writes, newest, before);
        }
        if (repeats && last.run == RunOf::reads && Visits::is_visit(before) && visits_[before].run == RunOf::writes &&
            unordered_lanes(before) != 0) {
            Visit reader = last;
            reader.lanes = visits_.lanes(newest);
            reader.next = visits_.next(newest);
            reader.before = add(RunOf::writes, before, 0);
            return visits_.add(reader);
        }
        check(newest, now_.lanes);
        return add(now_.run, 0, newest);
    }

    bool joins_strong_run(const Visit& last) const {
        const Scope scope = instruction_->scope();
        const Launch& launch = cluster_.launch;
        const bool is_same_block = launch.block_of(last.warp * kWarp) == launch.block_of(warp_ * kWarp);
        return instruction_->is(Trait::strong) && program_[last.pc].scope() == scope &&
               (scope == Scope::gpu || (last.life == now_.life && (scope == Scope::cluster || is_same_block)));
    }

    // Whatever is ordered after this access is also ordered after the like of it that came before it.
    Link without_covered(Link link) const {
        const Vector& known = clocks_.view(warp_ * kWarp + first_lane(now_.lanes)).known;
        for (; Visits::is_visit(link); link = visits_.next(link)) {
            const Visit& visit = visits_[link];
            const bool observes_more = program_[visit.pc].is(Trait::observes) && !instruction_->is(Trait::observes);
            if (visit.life != now_.life || visit.use != now_.use || visit.kind != now_.kind || observes_more) {
                break;
            }
            const Lanes others = visits_.lanes(link) & ~(visit.warp == now_.warp ? now_.lanes : 0);
            if (those_of(others, [&](int lane) { return visit.time > known[agent_of(visit, lane)]; }) != 0) {
                break;
            }
        }
        return link;
    }

    Agent agent_of(const Visit& visit, int lane) const {
        return clocks_.agent(visit.kind, visit.kind == Kind::mbarrier ? visit.warp : visit.warp * kWarp + lane);
    }

    bool knows_of(const Visit& visit, Agent agent, int thread) const {
        return visit.life == now_.life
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

    bool is_before(const Visit& visit, int lane, int thread) const {
        return knows_of(visit, agent_of(visit, lane), thread) || has_landed(visit, thread) ||
               (visit.life == now_.life && now_.use != Use::read && visit.kind == Kind::thread &&
                clocks_.is_out_of_the_way(visit.warp * kWarp + lane, visit.time, visit.use == Use::read, thread));
    }

    // The lanes of this access that are not ordered after any lane of that visit.
    Lanes unordered_lanes(Link link) const { return not_after(link, now_.lanes); }

    Lanes not_after(Link link, Lanes lanes) const {
        for (const int own : EachLane{lanes}) {
            for (const int lane : EachLane{visits_.lanes(link)}) {
                if (is_before(visits_[link], lane, warp_ * kWarp + own)) {
                    lanes &= ~kLaneBit[own];
                    break;
                }
            }
        }
        return lanes;
    }

    bool are_in_scope(const Visit& visit) const {
        const Instruction& other = program_[visit.pc];
        return clocks_.are_in_scope(other, visit.warp * kWarp, *instruction_, warp_ * kWarp) &&
               (visit.life == now_.life || std::min(other.scope(), instruction_->scope()) == Scope::gpu);
    }

    // The lanes that come after none of the strong reads in a run of reads. Each of those saw the whole run before.
    Lanes not_after_polls(Link link) const {
        Lanes lanes = now_.lanes;
        for (; lanes != 0 && Visits::is_visit(link); link = visits_.next(link)) {
            lanes = program_[visits_[link].pc].is(Trait::observes) ? not_after(link, lanes) : lanes;
        }
        return lanes;
    }

    // Many warps may read a sum that many have added to. Those with one view need the run to be gone through only once.
    bool is_known_to_view(Link run) {
        const Clocks::View* view = clocks_.common_view({warp_, now_.lanes});
        const Visit& newest = visits_[run];
        if (view == nullptr || newest.run != RunOf::strong || program_[newest.pc].is(Trait::observes)) {
            return false;
        }
        const std::tuple key(run, newest.life, newest.time, now_.life, view->serial);
        for (Link link = run; key != known_run_ && link != 0; link = visits_.next(link)) {
            const Visit& visit = visits_[link];
            const auto is_known = [&](int lane) {
                const Agent agent = agent_of(visit, lane);
                return (visit.life == now_.life && visit.time <= view->known[agent]) ||
                       clocks_.knows(view->known.back(), visit.life, agent, visit.time);
            };
            if (link == Visits::kGap || those_of(visits_.lanes(link), is_known) != visits_.lanes(link)) {
                return false;
            }
        }
        known_run_ = key;
        return true;
    }

    template <typename Predicate> static Lanes those_of(Lanes lanes, Predicate holds) {
        for (const int lane : EachLane{lanes}) {
            lanes &= holds(lane) ? kAllLanes : ~kLaneBit[lane];
        }
        return lanes;
    }

    // The accesses that were dropped behind a visit are older than it. If they are all of its cluster, it is enough to
    // come after all that cluster's threads.
    bool is_after_cluster(const Visit& visit, int thread) {
        const Launch& launch = cluster_.launch;
        const std::tuple key(visit.life, now_.life, clocks_.view(thread).serial);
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

    void check(Link run, Lanes lanes) {
        if (run == 0 || lanes == 0 || (visits_[run].run == RunOf::strong && joins_strong_run(visits_[run]))) {
            return;
        }
        if (now_.use == Use::read) {
            check_route(run);
        }
        if (now_.use == Use::read && visits_[run].run == RunOf::writes) {
            check_any(run);
        } else if (!is_known_to_view(run)) {
            check_all(run, lanes);
        }
    }

    // A reader needs only one of those who wrote its value.
    void check_any(Link run) {
        Lanes lanes = is_reported(visits_[run]) ? 0 : now_.lanes;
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
        for (; Visits::is_visit(link) && (unaware != 0 || now_.use != Use::read); link = visits_.next(link)) {
            const Visit& visit = visits_[last = link];
            const bool conflicts = (visit.use != Use::read || now_.use != Use::read) && !are_in_scope(visit);
            if (conflicts && is_reported(visit)) {
                return;
            }
            if (conflicts) {
                check_one(link, visit.use == Use::read ? now_.lanes : unaware);
            }
            if (visit.run == RunOf::strong && program_[visit.pc].is(Trait::observes)) {
                unaware = not_after(link, unaware);
            }
        }
        if (link == Visits::kGap && unaware != 0 &&
            !is_after_cluster(visits_[last], warp_ * kWarp + first_lane(unaware))) {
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
                if (!is_before(visit, lane, warp_ * kWarp + own) && !pairs_.add_race(pair_with(visit, lane, own))) {
                    return;
                }
            }
        }
    }

    // The read-only cache and the async proxy need not see a write, even where it is ordered. Of the proxy fence, this
    // asks only that one of the two clusters has run one in time.
    void check_route(Link run) {
        const Visit& write = visits_[run];
        const bool is_copy = instruction_->is(Trait::async_proxy) && write.kind == Kind::thread;
        if (write.use == Use::read || !(is_copy || instruction_->is(Trait::read_only)) || is_reported(write) ||
            unordered_lanes(run) != 0) {
            return;
        }
        const bool is_fenced = history_.life(write.life).last_global_proxy_fence > write.time ||
                               (write.life != now_.life && history_.life(now_.life).last_global_proxy_fence != 0);
        if (!is_copy || (!is_fenced && !is_map_)) {
            report(is_copy ? "unfenced_global_write" : "stale_read", run, first_lane(now_.lanes));
        }
    }

    bool is_reported(const Visit& visit) const { return pairs_.has_race(now_.pc, visit.pc); }

    void report(const char* kind, Link link, int own) {
        pairs_.add(kind, pair_with(visits_[link], first_lane(visits_.lanes(link)), own));
    }

    GlobalPairs::Pair pair_with(const Visit& visit, int lane, int own) const {
        const bool lacks_only_acquire =
            visit.life != now_.life && now_.use == Use::read &&
            clocks_.knows(knowledge_.tickets, visit.life, agent_of(visit, lane), visit.time);
        return {now_,     warp_ * kWarp + own, visit, visit.kind == Kind::mbarrier ? -1 : visit.warp * kWarp + lane,
                address_, lacks_only_acquire};
    }

    Cluster& cluster_;
    const Program& program_;
    const Knowledge& knowledge_;
    const Clocks& clocks_;
    History& history_;
    Visits& visits_;

    GlobalPairs pairs_;

    // What the last long checks have shown, and for which view.
    std::tuple<Link, u32, Time, u32, u32> known_run_;
    std::tuple<u32, u32, u32> known_cluster_;
    Time known_time_ = 0;

    // Of the access in hand.
    const Instruction* instruction_ = nullptr;
    Visit now_{};
    int warp_ = 0;
    u64 address_ = 0;
    bool changes_ = false;
    bool is_map_ = false;
    struct {
        Link old = 0;
        Link fresh = 0;
        bool changes = false;
    } last_;          // as for lane 0
    u32 settled_ = 0; // a visit to which it adds nothing
};

} // namespace

std::unique_ptr<Observer> watch_global_races(Cluster& cluster, const Knowledge& knowledge) {
    return std::make_unique<GlobalRaces>(cluster, knowledge);
}

} // namespace tlt
