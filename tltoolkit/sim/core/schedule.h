// A schedule is one order in which the warps of a cluster, and the clusters of a launch, get to run. With W warps:
//
//   0           All warps run in step, and clusters start in their order.
//   1           The last warp runs as far ahead as it can, then the one before it, and so on.
//   2 to W + 1  One warp runs ahead, then those after it, so the one before it falls furthest behind. Each has its
//   turn,
//               the first warps of warpgroups before the others.
//   above       The warps are shuffled, and now and then the one that runs is sent to the back.
//
// In odd schedules the clusters start in reverse.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "lanes.h"

namespace tlt {

class Schedule {
  public:
    Schedule(u64 number, int warps) : number_(number), order_(warps) {}

    // Only clusters that the card holds together change places, since a block may count on earlier ones having started.
    static u64 cluster_in_turn(u64 number, u64 turn, u64 clusters, u64 resident) {
        const u64 first = turn / resident * resident;
        return number % 2 == 0 ? turn : std::min(first + resident, clusters) - 1 - (turn - first);
    }

    void reset(u64 cluster) {
        std::iota(order_.begin(), order_.end(), 0);
        state_ = number_ << 32 ^ cluster;
        if (number_ == 1) {
            std::ranges::reverse(order_);
        } else if (is_random()) {
            for (size_t at = order_.size(); at > 1; --at) {
                std::swap(order_[at - 1], order_[random() % at]);
            }
        } else if (number_ != 0) {
            std::vector<int> leaders = order_;
            std::ranges::stable_partition(leaders, [](int warp) { return warp % kWarpgroupWarps == 0; });
            std::ranges::rotate(order_, order_.begin() + leaders[number_ - 2]);
        }
    }

    bool is_in_step() const { return number_ == 0; }

    // The warp to run next. There must be one that `is_ready`.
    template <typename Predicate> int choose(Predicate is_ready) {
        constexpr u64 kTurnsBetweenChanges = 16;
        const auto place = std::ranges::find_if(order_, is_ready);
        const int warp = *place;
        if (is_random() && random() % kTurnsBetweenChanges == 0) {
            std::rotate(place, place + 1, order_.end());
        }
        return warp;
    }

  private:
    bool is_random() const { return number_ >= order_.size() + 2; }

    // The standard library's shuffles differ between platforms, and a schedule must not.
    u64 random() {
        state_ = (state_ ^ state_ >> 31) * 0x9E3779B97F4A7C15 + 1;
        return state_ >> 33;
    }

    u64 number_;
    u64 state_ = 0;
    std::vector<int> order_;
};

} // namespace tlt
