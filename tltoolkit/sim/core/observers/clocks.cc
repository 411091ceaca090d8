#include "clocks.h"

#include <numeric>
#include <utility>

namespace tlt {

Clocks::Clocks(const Cluster& cluster) : cluster_(cluster), view_of_(cluster.launch.threads) {
    const Program& program = cluster.launch.program;
    const bool copies = program.has(Trait::copy);
    const bool proxy = program.has(Trait::async_proxy);
    const std::array is_used{true, copies, proxy, copies && proxy, proxy, proxy, true};
    for (size_t kind = 0; kind < is_used.size(); ++kind) {
        starts_[kind + 1] = starts_[kind] + (is_used[kind] ? ((cluster.launch.threads - 1) >> kShifts[kind]) + 1 : 0);
    }
    starts_.back() = starts_[index(Kind::mbarrier)] + (program.has(Trait::mbarrier) ? kMostMbarriers : 0);
    views_.reserve(view_of_.size() + 2); // there are never more, so references to them last
    views_.emplace_back();
}

void Clocks::reset() {
    for (size_t kind = 0; kind < own_.size(); ++kind) {
        own_[kind].assign(view_of_.size(), kind == index(Kind::thread) ? ~Time{0} : 0);
    }
    std::ranges::fill(view_of_, 0);
    last_release_ = 0;
    free_views_.clear();
    for (u32 view = 1; view < views_.size(); ++view) {
        free_views_.push_back(view);
    }
    clear(views_[0].known);
    views_[0].holders = static_cast<int>(view_of_.size());
    views_[0].serial = serials_ = 1;
}

void Clocks::join(Vector& into, const Vector& other) {
    Time* __restrict times = into.data();
    const Time* __restrict others = other.data();
    for (size_t at = 0, size = into.size(); at < size; ++at) {
        times[at] = std::max(times[at], others[at]);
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
        blend(&own(kind, warp.number * kWarp), warp.lanes, per_lane<Time>([&](int) { return time; }));
    }
}

bool Clocks::knows_own(Agent earlier, Time time, int thread) const {
    const Kind its_kind = kind(earlier);
    return its_kind != Kind::mbarrier && agent(its_kind, thread) == earlier && time <= own_[index(its_kind)][thread];
}

void Clocks::release(const ThreadSet& threads, Vector& into) const {
    if (into.empty()) {
        clear(into);
    }
    each_view(threads, [&](u32 view, const ThreadSet& /*those*/) { join(into, views_[view].known); });
    const Time now = last_release_ = cluster_.now;
    for (size_t at = 0; at < own_.size(); ++at) {
        const auto kind = static_cast<Kind>(at);
        if (!has(kind)) {
            continue;
        }
        for (const Warp warp : threads) {
            const Time* own = &own_[at][size_t{kWarp} * warp.number];
            const auto times =
                per_lane<Time>([&](int lane) { return std::min(own[lane], now) & mask_of(warp.lanes, lane); });
            Time* target = &into[agent(kind, warp.number * kWarp)];
            if (kShifts[at] == 0) {
                std::ranges::transform(times, std::span(target, kWarp), target,
                                       [](Time a, Time b) { return std::max(a, b); });
            } else {
                *target =
                    std::accumulate(times.begin(), times.end(), *target, [](Time a, Time b) { return std::max(a, b); });
            }
        }
    }
}

void Clocks::acquire(const ThreadSet& threads, const Vector& vector) {
    each_view(threads, [&](u32 view, const ThreadSet& those) { join(unshared(view, those), vector); });
}

void Clocks::meet(const ThreadSet& threads, const Vector& vector) { new_view(threads).known = vector; }

void Clocks::fence_proxy(const ThreadSet& threads) {
    if (!has(Kind::fenced)) {
        return;
    }
    each_view(threads, [&](u32 view, const ThreadSet& those) {
        Vector& known = unshared(view, those);
        std::copy_n(known.begin(), agent(Kind::fenced, 0), known.begin() + agent(Kind::fenced, 0));
    });
    set_own(Kind::fenced, threads, cluster_.now);
    threads.each_thread([&](int thread) { own(Kind::copy_fenced, thread) = own(Kind::copy, thread); });
}

bool Clocks::knows_all_of(const ThreadSet& threads, const Vector& vector) const {
    const Vector& known = view(threads.lowest()).known;
    u32 missing = 0;
    for (size_t at = 0; at < vector.size(); ++at) {
        missing += vector[at] > known[at] ? 1 : 0;
    }
    for (size_t at = 0; at < own_.size() && missing != 0; ++at) {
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
    return new_view(threads).known = views_[view].known;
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
