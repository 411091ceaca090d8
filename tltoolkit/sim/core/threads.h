// Sets of the threads of one cluster.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "lanes.h"

namespace tlt {

constexpr int kMostWarps = 512;

struct Warp {
    int number;
    Lanes lanes;
};

// Iterating gives each warp that has a thread in the set. Only the words of the cluster's warps are set or copied.
class ThreadSet {
  public:
    explicit ThreadSet(int warps) : warps_(warps) { clear(); }
    ThreadSet(int warps, Warp only) : ThreadSet(warps) { lanes_[only.number] = only.lanes; }
    ThreadSet(const ThreadSet& other) : warps_(other.warps_) { copy(other); }
    ThreadSet& operator=(const ThreadSet& other) {
        if (this != &other) {
            warps_ = other.warps_;
            copy(other);
        }
        return *this;
    }

    int warps() const { return warps_; }
    std::span<const Lanes> words() const { return {lanes_.data(), static_cast<size_t>(warps_)}; }
    Lanes& operator[](int warp) { return lanes_[warp]; }
    Lanes operator[](int warp) const { return lanes_[warp]; }

    void clear() { std::fill_n(lanes_.begin(), warps_, 0); }
    void add(int thread) { lanes_[thread / kWarp] |= kLaneBit[thread % kWarp]; }
    bool has(int thread) const { return (lanes_[thread / kWarp] & kLaneBit[thread % kWarp]) != 0; }
    bool any() const { return begin() != end(); }
    int lowest() const { return (*begin()).number * kWarp + first_lane((*begin()).lanes); }
    int count() const {
        int total = 0;
        for (const Lanes lanes : words()) {
            total += std::popcount(lanes);
        }
        return total;
    }

    // Those in `count` warps from `first`.
    ThreadSet within(int first, int count) const {
        ThreadSet part(warps_);
        std::copy_n(lanes_.begin() + first, std::min(count, warps_ - first), part.lanes_.begin() + first);
        return part;
    }

    template <typename Visit> void each_thread(Visit visit) const {
        for (const auto [warp, lanes] : *this) {
            for (const int lane : EachLane{lanes}) {
                visit(warp * kWarp + lane);
            }
        }
    }

    ThreadSet& operator|=(const ThreadSet& other) {
        return combine(other, [](Lanes a, Lanes b) { return a | b; });
    }
    ThreadSet& operator&=(const ThreadSet& other) {
        return combine(other, [](Lanes a, Lanes b) { return a & b; });
    }
    ThreadSet& operator-=(const ThreadSet& other) {
        return combine(other, [](Lanes a, Lanes b) { return a & ~b; });
    }
    ThreadSet operator&(const ThreadSet& other) const { return ThreadSet(*this) &= other; }
    ThreadSet operator-(const ThreadSet& other) const { return ThreadSet(*this) -= other; }
    bool operator==(const ThreadSet& other) const { return std::ranges::equal(words(), other.words()); }

    struct Iterator {
        const ThreadSet* set;
        int warp;

        Warp operator*() const { return {warp, (*set)[warp]}; }
        Iterator& operator++() {
            do {
                ++warp;
            } while (warp < set->warps_ && (*set)[warp] == 0);
            return *this;
        }
        bool operator==(const Iterator& other) const { return warp == other.warp; }
    };
    Iterator begin() const { return ++Iterator{this, -1}; }
    Iterator end() const { return {this, warps_}; }

  private:
    void copy(const ThreadSet& other) { std::copy_n(other.lanes_.begin(), warps_, lanes_.begin()); }

    template <typename Function> ThreadSet& combine(const ThreadSet& other, Function function) {
        for (int warp = 0; warp < warps_; ++warp) {
            lanes_[warp] = function(lanes_[warp], other.lanes_[warp]);
        }
        return *this;
    }

    int warps_;
    std::array<Lanes, kMostWarps> lanes_;
};

// Calls `visit(key, those)` for each value that `key_of(thread)` has among `threads`, in the order of first use.
template <typename Key, typename Visit> void partition(ThreadSet threads, Key key_of, Visit visit) {
    while (threads.any()) {
        const auto key = key_of(threads.lowest());
        ThreadSet those(threads.warps());
        for (const Warp warp : threads) {
            const int first = warp.number * kWarp;
            those[warp.number] = warp.lanes & lanes_where([&](int lane) { return key_of(first + lane) == key; });
        }
        threads -= those;
        visit(key, those);
    }
}

// Threads at one instruction. `pc` is its number.
struct Group {
    int pc;
    ThreadSet threads;

    Group(int at, const ThreadSet& those) : pc(at), threads(those) {}
};

// Threads by the instruction that they are at.
class Parked {
  public:
    void add(int pc, const ThreadSet& threads) {
        if (!threads.any()) {
            return;
        }
        if (const auto found = std::ranges::find(groups_, pc, &Group::pc); found != groups_.end()) {
            found->threads |= threads;
        } else {
            groups_.emplace_back(pc, threads);
        }
    }

    // Moves those at `pc` into `threads`.
    void take(int pc, ThreadSet& threads) {
        if (const auto found = std::ranges::find(groups_, pc, &Group::pc); found != groups_.end()) {
            threads |= found->threads;
            groups_.erase(found);
        }
    }

    void remove(const ThreadSet& threads) {
        for (Group& group : groups_) {
            group.threads -= threads;
        }
        std::erase_if(groups_, [](const Group& group) { return !group.threads.any(); });
    }

    ThreadSet all(int warps) const {
        ThreadSet threads(warps);
        for (const Group& group : groups_) {
            threads |= group.threads;
        }
        return threads;
    }

    bool has(int pc) const { return std::ranges::find(groups_, pc, &Group::pc) != groups_.end(); }
    bool empty() const { return groups_.empty(); }
    void clear() { groups_.clear(); }
    std::vector<Group>::const_iterator begin() const { return groups_.begin(); }
    std::vector<Group>::const_iterator end() const { return groups_.end(); }

  private:
    std::vector<Group> groups_;
};

} // namespace tlt
