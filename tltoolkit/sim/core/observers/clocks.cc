#include "clocks.h"

#include <numeric>
#include <utility>

namespace tlt {

Clocks::Clocks(const Cluster& cluster, History& history)
    : history(history), cluster_(cluster), view_of_(cluster.launch.threads), published_(cluster.launch.warps) {
    const Program& program = cluster.launch.program;
    const bool copies = program.has(Trait::copy);
    const bool proxy = program.has(Trait::async_proxy);
    const bool stores = program.has(Trait::bulk_store);
    const bool has_peers = cluster.launch.blocks > 1;
    const bool releases_stages = has_peers && program.has(Trait::mbarrier);
    const bool has_progress = has_peers || program.has(Trait::relaxed_signal);
    const std::array is_used{true,  copies, proxy,           copies && proxy, stores,
                             proxy, true,   releases_stages, proxy,           has_progress};
    for (size_t kind = 0; kind < is_used.size(); ++kind) {
        starts_[kind + 1] = starts_[kind] + (is_used[kind] ? ((cluster.launch.threads - 1) >> kShifts[kind]) + 1 : 0);
    }
    starts_.back() = starts_[index(Kind::mbarrier)] + (program.has(Trait::mbarrier) ? kMostMbarriers : 0);
    views_.reserve(view_of_.size() + 2); // there are never more, so references to them last
    views_.emplace_back();
}

void Clocks::reset() {
    life = history.begin(cluster_.number);
    ++changes_;
    for (size_t at = 0; at < own_.size(); ++at) {
        const auto kind = static_cast<Kind>(at);
        own_[at].assign(has(kind) ? view_of_.size() : 0, std::ranges::count(kImmediate, kind) != 0 ? ~Time{0} : 0);
    }
    std::ranges::fill(view_of_, 0);
    last_release_ = 0;
    free_views_.clear();
    for (u32 view = 1; view < views_.size(); ++view) {
        free_views_.push_back(view);
    }
    clear(views_[0].known);
    views_[0].holders = static_cast<int>(view_of_.size());
    views_[0].absorbed = 0;
    views_[0].serial = serials_ = 1;
}

std::pair<Agent, Agent> Clocks::agents_in(Reach reach) const {
    if (reach == Reach::progress) {
        return {agent(Kind::bulk, 0), agent(Kind::mbarrier, 0)};
    }
    return {reach == Reach::stage ? agent(Kind::fenced, 0) : 0, starts_.back()};
}

void Clocks::join(Vector& into, const Vector& other, Reach reach) const {
    Time* __restrict times = into.data();
    const Time* __restrict others = other.data();
    const auto [first, stop] = agents_in(reach);
    for (size_t at = first; at < stop; ++at) {
        times[at] = std::max(times[at], others[at]);
    }
    for (size_t at = starts_.back(); reach == Reach::all && at < into.size(); ++at) {
        into[at] = other[at] == 0 ? into[at] : history.join(into[at], other[at]);
    }
}

const Clocks::View* Clocks::common_view(Warp warp) const {
    if (views_[view_of_[0]].holders == static_cast<int>(view_of_.size())) {
        return &views_[view_of_[0]];
    }
    const u32* views = &view_of_[size_t{kWarp} * warp.number];
    const u32 first = views[first_lane(warp.lanes)];
    return (warp.lanes & lanes_where([&](int lane) { return views[lane] != first; })) == 0 ? &views_[first] : nullptr;
}

void Clocks::set_own(Kind kind, const ThreadSet& threads, Time time) {
    last_release_ = cluster_.now;
    for (const Warp warp : threads) {
        blend(&own_[index(kind)][size_t{kWarp} * warp.number], warp.lanes, per_lane<Time>([&](int) { return time; }));
    }
}

bool Clocks::knows_own(Agent earlier, Time time, int thread) const {
    const Kind its_kind = kind(earlier);
    return its_kind != Kind::mbarrier && agent(its_kind, thread) == earlier && time <= own_[index(its_kind)][thread];
}

void Clocks::raise_own(Kind kind, int thread, Time time) {
    ++changes_;
    own_[index(kind)][thread] = std::max(own(kind, thread), time);
}

bool Clocks::knows(Past past, u32 its_life, Agent agent, Time time) const {
    if (past == 0) {
        return false;
    }
    const bool is_immediate = std::ranges::count(kImmediate, kind(agent)) != 0;
    return history.knows(past, {its_life, agent, time, is_immediate ? thread(agent) : -1});
}

// A shuffle or a matrix instruction has waited for the loads of its warp.
bool Clocks::is_out_of_the_way(int other, Time time, bool was_read, int thread) const {
    return (was_read && is_ordered(agent(Kind::warp, other), time, thread)) ||
           (has(Kind::done_with) && is_ordered(agent(Kind::done_with, other), time, thread));
}

bool Clocks::are_in_scope(const Instruction& one, int thread, const Instruction& other, int other_thread) const {
    return one.is(Trait::strong) && other.is(Trait::strong) &&
           (std::min(one.scope(), other.scope()) != Scope::block ||
            cluster_.launch.block_of(thread) == cluster_.launch.block_of(other_thread));
}

void Clocks::add_own(Kind kind, const ThreadSet& threads, Vector& into) const {
    const Time now = cluster_.now;
    const auto later = [](Time a, Time b) { return std::max(a, b); };
    for (const Warp warp : threads) {
        const Time* own = &own_[index(kind)][size_t{kWarp} * warp.number];
        const auto times =
            per_lane<Time>([&](int lane) { return std::min(own[lane], now) & mask_of(warp.lanes, lane); });
        Time* target = &into[agent(kind, warp.number * kWarp)];
        if (kShifts[index(kind)] == 0) {
            std::ranges::transform(times, std::span(target, kWarp), target, later);
        } else {
            *target = std::accumulate(times.begin(), times.end(), *target, later);
        }
    }
}

void Clocks::release(const ThreadSet& threads, Vector& into, Reach reach) const {
    if (into.empty()) {
        clear(into);
    }
    each_view(threads, [&](u32 view, const ThreadSet& /*those*/) { join(into, views_[view].known, reach); });
    last_release_ = cluster_.now;
    const auto [first, stop] = agents_in(reach);
    for (size_t at = 0; at < own_.size(); ++at) {
        if (has(static_cast<Kind>(at)) && first <= starts_[at] && starts_[at] < stop) {
            add_own(static_cast<Kind>(at), threads, into);
        }
    }
}

void Clocks::acquire(const ThreadSet& threads, const Vector& vector, Reach reach) {
    ++changes_;
    each_view(threads, [&](u32 view, const ThreadSet& those) { join(unshared(view, those), vector, reach); });
}

void Clocks::meet(const ThreadSet& threads, const Vector& vector) {
    ++changes_;
    const Past absorbed = view(threads.lowest()).absorbed;
    View& fresh = new_view(threads);
    fresh.known = vector;
    fresh.absorbed = absorbed;
}

Past Clocks::publish(Warp warp) {
    const Vector& known = view(warp.number * kWarp + first_lane(warp.lanes)).known;
    Published& last = published_[warp.number];
    if (last.changes != changes_ || last.lanes != warp.lanes) {
        scratch_ = known;
        for (const Kind kind :
             {Kind::copy, Kind::fenced, Kind::copy_fenced, Kind::bulk, Kind::bulk_write, Kind::wgmma, Kind::warp}) {
            if (has(kind)) {
                add_own(kind, {cluster_.launch.warps, warp}, scratch_);
            }
        }
        last = {changes_, warp.lanes, history.keep(std::span(scratch_).first(starts_.back()))};
    }
    last_release_ = cluster_.now;
    return history.add({life, last.vector, cluster_.now, warp}, known.back());
}

Past Clocks::publish(const Vector& vector) {
    return history.add({life, history.keep(std::span(vector).first(starts_.back())), cluster_.now, {}}, vector.back());
}

void Clocks::learn(Warp warp, Past past) {
    each_view({cluster_.launch.warps, warp}, [&](u32 view, const ThreadSet& those) {
        if (const Past joined = history.join(views_[view].known.back(), past); joined != views_[view].known.back()) {
            unshared(view, those).back() = joined;
            ++lessons_;
        }
    });
}

Past Clocks::in_any_view(Warp warp, size_t place) const {
    Past all = 0;
    each_view({cluster_.launch.warps, warp},
              [&](u32 view, const ThreadSet& /*those*/) { all = history.join(all, views_[view].known[place]); });
    return all;
}

void Clocks::absorb(const ThreadSet& threads) {
    each_view(threads, [&](u32 number, const ThreadSet& /*those*/) {
        View& view = views_[number];
        Vector& known = view.known;
        if (view.absorbed == known.back()) {
            return;
        }
        ++changes_;
        u32 last_vector = ~0U;
        history.each_release(known.back(), view.absorbed, life, [&](const History::Release& release) {
            if (std::exchange(last_vector, release.vector) != release.vector) {
                history.raise_to(release.vector, std::span(known).first(starts_.back()));
            }
            for (const Kind kind : kImmediate) {
                for (const int lane : EachLane{has(kind) ? release.warp.lanes : 0}) {
                    Time& time = known[agent(kind, release.warp.number * kWarp + lane)];
                    time = std::max(time, release.time);
                }
            }
        });
        view.absorbed = known.back();
    });
}

void Clocks::fence_proxy(const ThreadSet& threads) {
    if (!has(Kind::fenced)) {
        return;
    }
    absorb(threads);
    ++changes_;
    each_view(threads, [&](u32 view, const ThreadSet& those) {
        Time* const known = unshared(view, those).data();
        Time* const fenced = known + agent(Kind::fenced, 0);
        const auto later = [](Time a, Time b) { return std::max(a, b); };
        std::transform(known, fenced, fenced, fenced, later);
        std::transform(known + agent(Kind::done_with, 0), known + agent(Kind::bulk, 0), fenced, fenced, later);
    });
    set_own(Kind::fenced, threads, cluster_.now);
    if (has(Kind::copy_fenced)) {
        threads.each_thread([&](int thread) { raise_own(Kind::copy_fenced, thread, own(Kind::copy, thread)); });
    }
}

// Where there are agents for progress, they and the copies tell it all.
bool Clocks::knows_all_of(const ThreadSet& threads, const Vector& vector) const {
    const Vector& known = view(threads.lowest()).known;
    const Kind first = has(Kind::progress) ? Kind::progress : Kind::thread;
    u32 missing = 0;
    for (size_t at = agent(first, 0); at < starts_.back(); ++at) {
        missing += vector[at] > known[at] ? 1 : 0;
    }
    for (size_t at = index(first); at < own_.size() && missing != 0; ++at) {
        const auto kind = static_cast<Kind>(at);
        Agent last = ~Agent{0};
        threads.each_thread([&](int thread) {
            if (has(kind) && std::exchange(last, agent(kind, thread)) != agent(kind, thread)) {
                missing -= vector[last] > known[last] ? 1 : 0;
            }
        });
    }
    return missing == 0;
}

// The vector of `threads`, who all have `view`, in a view that no other thread has.
Vector& Clocks::unshared(u32 view, const ThreadSet& threads) {
    if (views_[view].holders == threads.count()) {
        return views_[view].known;
    }
    View& fresh = new_view(threads);
    fresh.absorbed = views_[view].absorbed;
    return fresh.known = views_[view].known;
}

Clocks::View& Clocks::new_view(const ThreadSet& threads) {
    if (free_views_.empty()) {
        free_views_.push_back(views_.size());
        views_.emplace_back();
    }
    const u32 fresh = free_views_.back();
    free_views_.pop_back();
    each_view(threads, [&](u32 view, const ThreadSet& those) {
        views_[view].holders -= those.count();
        if (views_[view].holders == 0) {
            free_views_.push_back(view);
        }
    });
    for (const Warp warp : threads) {
        blend(&view_of_[size_t{kWarp} * warp.number], warp.lanes, per_lane<u32>([&](int) { return fresh; }));
    }
    views_[fresh].holders = threads.count();
    views_[fresh].serial = ++serials_;
    return views_[fresh];
}

} // namespace tlt
