// Find accesses to global memory that nothing orders, within a cluster and between clusters.
//
// This file enters each access in the runs of its cells. `GlobalChecks` holds it against the earlier ones.
#include <numeric>

#include "detectors.h"
#include "global_checks.h"

namespace tlt {
namespace {

class GlobalRaces : public Observer {
  public:
    GlobalRaces(Cluster& cluster, const Knowledge& knowledge)
        : cluster_(cluster), program_(cluster.launch.program), clocks_(knowledge.clocks), history_(clocks_.history),
          visits_(cluster.launch.records->visits), pairs_(cluster, history_),
          checks_(cluster, knowledge, now_, pairs_) {}

    bool watches(Space space) const override { return space == Space::global; }

    void accessed(const Access& access) override {
        begin(access.request, access.warp);
        const u32 size = access.request.size;
        if (access.request.use != Use::read && !now_.instruction->is(Trait::store)) {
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
            now_.address = access.address + offset;
            now_.visit.lanes = same;
            changes_ = (same & access.changed) != 0;
            if (const Lanes differing = same & (same - 1) & access.changed;
                differing != 0 && now_.visit.run == RunOf::writes) {
                pairs_.add_race(checks_.pair_with(now_.visit, first_lane(same), first_lane(differing)));
            }
            visit(size);
        }
    }

    void runs(int pc, const ThreadSet& threads) override {
        if (program_[pc].is(Trait::store)) {
            pairs_.note_store(pc, threads);
        }
    }

    void reached(const Stretch& stretch) override {
        begin(stretch.request, stretch.thread / kWarp);
        now_.visit.lanes = kLaneBit[stretch.thread % kWarp];
        changes_ = stretch.changes;
        now_.is_map = stretch.position < 0;
        for (u64 done = 0; done < stretch.request.size;) {
            now_.address = stretch.address + done;
            const u64 size =
                std::min(stretch.request.size - done, Cells::kSegmentBytes - now_.address % Cells::kSegmentBytes);
            visit(size);
            done += size;
        }
    }

    void stopped() override { pairs_.report_held(); }

  private:
    void begin(const Request& request, int warp) {
        visits_.tidy(history_);
        now_.instruction = &program_[request.pc];
        now_.warp = warp;
        const bool reads = request.use == Use::read;
        const Kind kind = request.unit == Unit::bulk && !reads ? Kind::bulk_write : kind_of(request.unit);
        const RunOf writing = now_.instruction->is(Trait::strong) ? RunOf::strong : RunOf::writes;
        const auto index = static_cast<u16>(kind == Kind::mbarrier ? request.mbarrier : warp);
        now_.visit = Visit{
            clocks_.life, cluster_.now, request.pc, 0, 0, 0, index, kind, request.use, reads ? RunOf::reads : writing};
        settled_ = 0;
        last_.old = 0;
        now_.is_map = false;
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
            now_.visit.lanes = 1;
            std::iota(links, links + kWarp, visits_.add(now_.visit));
            visits_.bytes_touched += u64{kWarp} * size;
            return true;
        }
        return is_settled(links[0]);
    }

    bool is_settled(Link link) {
        if (now_.visit.use == Use::read && link / kWarp != settled_ && visits_[link].run == RunOf::reads &&
            visits_[link].before == 0 && visits_.is_stranded(link, history_)) {
            settled_ = link / kWarp;
        }
        return link / kWarp == settled_;
    }

    void visit(u64 size) {
        const std::span<Link> links = visits_.cells.at(now_.address, size);
        const u64 cell_bytes = visits_.cells.cell_bytes();
        Link old = ~Link{0};
        Link fresh = 0;
        for (Link& link : links) {
            if (link != old) {
                old = link;
                fresh = link == 0 ? add(now_.visit.run, 0, 0) : follow_like_last(link);
            }
            visits_.bytes_touched += link == 0 ? cell_bytes : 0;
            link = fresh;
            now_.address += cell_bytes;
        }
    }

    Link add(RunOf run, Link next, Link before) {
        Visit visit = now_.visit;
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
        const int lane = first_lane(now_.visit.lanes);
        const Link old = Visits::turned(link, -lane);
        const bool is_alone = std::has_single_bit(now_.visit.lanes);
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
        if (last.life != now_.visit.life) {
            return now_.visit.use == Use::read && last.run == RunOf::reads && last.before == 0;
        }
        const bool are_ordinary = now_.visit.kind == Kind::thread && last.kind == Kind::thread &&
                                  now_.visit.run != RunOf::strong && last.run != RunOf::strong;
        const bool skips_before =
            last.run == RunOf::writes || last.before == 0 || (now_.visit.use != Use::read && changes_);
        return are_ordinary && skips_before && last.next == 0 && last.warp == now_.visit.warp &&
               visits_.lanes(link) == now_.visit.lanes;
    }

    // Holds the access against a cell's past, and returns what the cell is to hold.
    Link follow(Link newest) {
        const Visit last = visits_[newest];
        const Link before = visits_.before(newest);
        const bool repeats = now_.visit.run == RunOf::writes && !changes_;
        if (last.run == RunOf::strong ? checks_.joins_strong_run(last)
                                      : last.run == RunOf::reads && now_.visit.use == Use::read) {
            const bool follows_flag = last.run == RunOf::reads && before != 0 && visits_[before].run == RunOf::strong;
            checks_.check(before, follows_flag && !now_.instruction->is(Trait::strong) ? checks_.not_after_polls(newest)
                                                                                       : now_.visit.lanes);
            const bool is_harmless = last.run == RunOf::reads && !follows_flag;
            const bool adds_nothing = visits_.is_stranded(newest, history_) &&
                                      (last.run == RunOf::reads || last.use != Use::read) &&
                                      (is_harmless || !now_.instruction->is(Trait::observes));
            return adds_nothing ? newest : add(last.run, without_covered(newest), before);
        }
        // Several threads may store one value. That also changes nothing for those who have read it meanwhile.
        if (repeats && last.run == RunOf::writes && (last.next != 0 || checks_.unordered_lanes(newest) != 0)) {
            checks_.check(before, now_.visit.lanes);
            return add(RunOf::writes, newest, before);
        }
        if (repeats && last.run == RunOf::reads && Visits::is_visit(before) && visits_[before].run == RunOf::writes &&
            checks_.unordered_lanes(before) != 0) {
            Visit reader = last;
            reader.lanes = visits_.lanes(newest);
            reader.next = visits_.next(newest);
            reader.before = add(RunOf::writes, before, 0);
            return visits_.add(reader);
        }
        checks_.check(newest, now_.visit.lanes);
        return add(now_.visit.run, 0, newest);
    }

    // Whatever is ordered after this access is also ordered after the like of it that came before it.
    Link without_covered(Link link) const {
        const Vector& known = clocks_.view(now_.warp * kWarp + first_lane(now_.visit.lanes)).known;
        for (; Visits::is_visit(link); link = visits_.next(link)) {
            const Visit& visit = visits_[link];
            const bool observes_more = program_[visit.pc].is(Trait::observes) && !now_.instruction->is(Trait::observes);
            if (visit.life != now_.visit.life || visit.use != now_.visit.use || visit.kind != now_.visit.kind ||
                observes_more) {
                break;
            }
            const Lanes others = visits_.lanes(link) & ~(visit.warp == now_.visit.warp ? now_.visit.lanes : 0);
            if (those_of(others, [&](int lane) { return visit.time > known[checks_.agent_of(visit, lane)]; }) != 0) {
                break;
            }
        }
        return link;
    }

    Cluster& cluster_;
    const Program& program_;
    const Clocks& clocks_;
    History& history_;
    Visits& visits_;

    // Of the access in hand.
    Visitor now_;
    bool changes_ = false;
    struct {
        Link old = 0;
        Link fresh = 0;
        bool changes = false;
    } last_;          // as for lane 0
    u32 settled_ = 0; // a visit to which it adds nothing

    GlobalPairs pairs_;
    GlobalChecks checks_;
};

} // namespace

std::unique_ptr<Observer> watch_global_races(Cluster& cluster, const Knowledge& knowledge) {
    return std::make_unique<GlobalRaces>(cluster, knowledge);
}

} // namespace tlt
