#include "history.h"

namespace tlt {

u32 History::begin(u64 cluster_number) {
    lives_.emplace_back().number = cluster_number;
    return lives_.size() - 1;
}

u32 History::keep(std::span<const Time> vector) {
    for (Agent agent = 0; agent < vector.size(); ++agent) {
        if (agent == 0 || vector[agent] != vector[agent - 1]) {
            steps_.push_back({agent, vector[agent]});
        }
    }
    vectors_.push_back(steps_.size());
    return vectors_.size() - 2;
}

void History::raise_to(u32 vector, std::span<Time> times) const {
    const auto steps = steps_of(vector);
    for (size_t at = 0; at < steps.size(); ++at) {
        const size_t stop = at + 1 < steps.size() ? steps[at + 1].first : times.size();
        for (size_t agent = steps[at].first; agent < stop; ++agent) {
            times[agent] = std::max(times[agent], steps[at].time);
        }
    }
}

Past History::oldest_knowing(u32 life, Time time) const {
    const auto& firsts = lives_[life].firsts;
    const auto found = std::ranges::lower_bound(firsts, std::pair(time, Past{0}));
    return found == firsts.end() ? kLeaf : found->second;
}

Past History::add_node(Node node) {
    if (nodes_.size() == kLeaf) {
        throw std::bad_alloc();
    }
    nodes_.push_back(node);
    return nodes_.size() - 1;
}

Past History::add(const Release& release, Past known) {
    if (Life& life = lives_[release.life]; release.time > life.last_release) {
        life.last_release = release.time;
        life.firsts.emplace_back(release.time, nodes_.size());
    }
    releases_.push_back(release);
    return add_node({known, kLeaf + static_cast<u32>(releases_.size() - 1)});
}

// A loop that polls joins the same few nodes again and again, and neighbouring lanes the same two.
Past History::join(Past one, Past other) {
    constexpr int kLookBack = 8;
    if (one == 0 || other == 0 || (one == last_join_[0] && other == last_join_[1])) {
        return one == 0 || other == 0 ? one + other : last_join_[2];
    }
    const auto [older, newer] = std::minmax(one, other);
    Past at = newer;
    for (int depth = 0; depth < kLookBack && at >= older; ++depth, at = nodes_[at].left) {
        if (at == older || nodes_[at].right == older) {
            return newer;
        }
    }
    last_join_ = {one, other, add_node({one, other})};
    return last_join_[2];
}

Past History::narrowed(Past leaf, Lanes lanes) {
    Release release = release_at(leaf);
    if ((release.warp.lanes & ~lanes) == 0) {
        return leaf;
    }
    release.warp.lanes &= lanes;
    return add(release, nodes_[leaf].left);
}

bool History::is_release_by(Past past, u32 life, int warp) const {
    return is_leaf(past) && release_at(past).life == life && release_at(past).warp.number == warp;
}

Past History::take_newest(std::priority_queue<Past>& open) const {
    const Past newest = open.top();
    while (!open.empty() && open.top() == newest) {
        open.pop();
    }
    open.push(nodes_[newest].left);
    if (!is_leaf(newest)) {
        open.push(nodes_[newest].right);
    }
    return newest;
}

bool History::covers(Past leaf, const Deed& deed) const {
    const auto& [life, vector, time, warp] = release_at(leaf);
    const bool is_own =
        deed.thread >= 0 && deed.thread / kWarp == warp.number && (warp.lanes & kLaneBit[deed.thread % kWarp]) != 0;
    const auto steps = steps_of(vector);
    return life == deed.life && deed.time <= time &&
           (is_own || deed.time <= std::ranges::upper_bound(steps, deed.agent, {}, &Step::first)[-1].time);
}

bool History::search(Past past, const Deed& deed) {
    constexpr size_t kMostSearches = 64;
    const Past oldest = oldest_knowing(deed.life, deed.time);
    if (past < oldest) {
        return false;
    }
    if (searches_.size() == kMostSearches && !searches_.contains(past)) {
        searches_.clear();
    }
    const auto [place, is_new] = searches_.try_emplace(past);
    Search& search = place->second;
    if (is_new) {
        search.open.push(past);
    }
    for (const Past leaf : search.leaves[deed.life]) {
        if (leaf < oldest || covers(leaf, deed)) {
            return leaf >= oldest;
        }
    }
    while (search.open.top() >= oldest) {
        if (const Past newest = take_newest(search.open); is_leaf(newest)) {
            search.leaves[release_at(newest).life].push_back(newest);
            if (covers(newest, deed)) {
                return true;
            }
        }
    }
    return false;
}

void History::each_release(Past past, Past skipped, u32 life, const std::function<void(const Release&)>& visit) const {
    std::priority_queue<Past> open;
    open.push(0);
    open.push(past);
    for (const Past oldest = oldest_knowing(life, 1); open.top() >= oldest;) {
        if (open.top() == skipped) {
            open.pop();
        } else if (const Past newest = take_newest(open); is_leaf(newest) && release_at(newest).life == life) {
            visit(release_at(newest));
        }
    }
}

} // namespace tlt
