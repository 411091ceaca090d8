// What threads have learnt through flags, locks and fences, in any cluster of the launch.
//
// A vector clock for all the threads of a grid would be too large. So each release is a leaf of a graph, and whoever
// has acquired some releases holds one node, from which they can all be reached. Acquiring costs a node at most. The
// graph is searched only for two accesses that nothing else orders.
#pragma once

#include <functional>
#include <queue>
#include <unordered_map>

#include "../cluster.h"

namespace tlt {

// A place in a vector clock.
using Agent = u32;
// A node of the graph. It is newer than all that it leads to. Zero knows nothing.
using Past = u32;

class History {
  public:
    // The clusters are numbered here in the order in which they start.
    struct Life {
        u64 number = 0;                            // in the grid
        std::vector<std::pair<Time, Past>> firsts; // of its releases, each that is later than all before it
        Time last_release = 0;
        Time last_global_proxy_fence = 0;
        Time last_map_fence = 0;
        bool is_over = false;
    };

    // What some lanes knew of their own cluster: a vector clock, and all that they had done themselves until `time`.
    struct Release {
        u32 life;
        u32 vector; // from `keep`
        Time time;
        Warp warp;
    };

    // An access. `thread` is negative unless a release by that thread covers it at once.
    struct Deed {
        u32 life;
        Agent agent;
        Time time;
        int thread;
    };

    u32 begin(u64 cluster_number);
    Life& life(u32 number) { return lives_[number]; }

    u32 keep(std::span<const Time> vector);
    void raise_to(u32 vector, std::span<Time> times) const;

    Past add(const Release& release, Past known);
    Past join(Past one, Past other);
    // These two take a node from `add`.
    const Release& release_at(Past leaf) const { return releases_[nodes_[leaf].right - kLeaf]; }
    Past narrowed(Past leaf, Lanes lanes);
    bool is_release_by(Past past, u32 life, int warp) const;

    bool knows(Past past, const Deed& deed) {
        return deed.time <= lives_[deed.life].last_release && search(past, deed);
    }

    // The releases of one cluster that `past` leads to, but perhaps not those that `skipped` leads to as well.
    void each_release(Past past, Past skipped, u32 life, const std::function<void(const Release&)>& visit) const;

  private:
    static constexpr u32 kLeaf = 1U << 31;

    struct Node {
        Past left;
        u32 right; // a node, or `kLeaf` and the number of a release
    };

    // A vector is kept as the places at which its time changes.
    struct Step {
        Agent first;
        Time time;
    };

    // It goes from new nodes to old ones, only as far as it has to, and goes on from there for the next question.
    struct Search {
        std::priority_queue<Past> open;
        std::unordered_map<u32, std::vector<Past>> leaves; // by life
    };

    std::span<const Step> steps_of(u32 vector) const {
        return std::span(steps_).subspan(vectors_[vector], vectors_[vector + 1] - vectors_[vector]);
    }
    // No older node knows of what a cluster did at that time.
    Past oldest_knowing(u32 life, Time time) const;
    Past add_node(Node node);
    Past take_newest(std::priority_queue<Past>& open) const;
    bool is_leaf(Past past) const { return nodes_[past].right >= kLeaf; }
    bool covers(Past leaf, const Deed& deed) const;
    bool search(Past past, const Deed& deed);

    std::vector<Life> lives_;
    Growing<Node> nodes_{1};
    Growing<Release> releases_;
    std::vector<Step> steps_;
    std::vector<size_t> vectors_{0}; // where each starts in `steps_`
    std::unordered_map<Past, Search> searches_;
    std::array<Past, 3> last_join_{};
};

} // namespace tlt
