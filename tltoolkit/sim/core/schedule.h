// A schedule is one order in which the warps of a cluster, and the clusters of a launch, get to run. With W warps:
//
//   0           All warps run in step, and clusters start in their order.
//   1           The last warp runs as far ahead as it can, then the one before it, and so on.
//   2 to W + 1  One warp runs ahead, then those after it, so the one before it falls furthest behind. Each has its
//   turn,
//               the first warps of warpgroups before the others.
//   above       The warps are shuffled, and now and then the one that runs is sent to the back.
//
// In odd schedules the clusters start in reverse. In all but the first, threads give way before they set a flag.
//
// A GPU holds no warp back for ever, and shipped kernels count on it: the idle producer warps of ThunderKittens follow
// the phases of a pipeline that does not wait for them. So a warp that has been passed over for long gets to catch up.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "lanes.h"

namespace tlt {

class Schedule {
  public:
    Schedule(u64 number, int warps) : number_(number), order_(warps), ready_since_(warps) {}

    // Only clusters that the card holds together change places, since a block may count on earlier ones having started.
    static u64 cluster_in_turn(u64 number, u64 turn, u64 clusters, u64 resident) {
        const u64 first = turn / resident * resident;
        return number % 2 == 0 ? turn : std::min(first + resident, clusters) - 1 - (turn - first);
    }

    void reset(u64 cluster) {
        std::iota(order_.begin(), order_.end(), 0);
        state_ = number_ << 32 ^ cluster;
        std::ranges::fill(ready_since_, kNever);
        catching_up_until_ = 0;
        if (number_ == 1) {
            std::ranges::reverse(order_);
        } else if (is_random()) {
            for (size_t at = order_.size(); at > 1; --at) {
                std::swap(order_[at - 1], order_[random() % at]);
            }
        } else if (number_ != 0) {
            std::vector<int> leaders = order_;
            std::ranges::sort(leaders, {}, [](int warp) { return std::pair(warp % kWarpgroupWarps != 0, warp); });
            std::ranges::rotate(order_, order_.begin() + leaders[number_ - 2]);
        }
    }

    bool is_in_step() const { return number_ == 0; }

    // Whether to hold back those who are about to set a flag, while others run on.
    bool preempts() { return is_random() && random() % 2 == 0; }
    // Whether a cluster that is about to set a flag lets others run that do not wait for one. If not, those fall
    // behind.
    bool overlaps_clusters() const { return number_ > 1 && number_ % 3 != 0; }

    // The warp to run next. There must be one that `is_ready`. `work` is what the launch has done so far.
    template <typename Predicate> int choose(Predicate is_ready, u64 work) {
        for (const int warp : order_) {
            ready_since_[warp] = is_ready(warp) ? std::min(ready_since_[warp], work) : kNever;
        }
        const auto longest = std::ranges::min_element(ready_since_);
        const bool is_catching_up = work < catching_up_until_ && is_ready(last_);
        if (!is_catching_up && work - *longest > kLongestDelay) {
            last_ = static_cast<int>(longest - ready_since_.begin());
            catching_up_until_ = work + kLongestDelay / order_.size();
        } else if (!is_catching_up) {
            catching_up_until_ = 0;
            const auto place = std::ranges::find_if(order_, is_ready);
            last_ = *place;
            if (is_random() && random() % kTurnsBetweenChanges == 0) {
                std::rotate(place, place + 1, order_.end());
            }
        }
        ready_since_[last_] = kNever;
        return last_;
    }

  private:
    static constexpr u64 kLongestDelay = 4096;
    static constexpr u64 kTurnsBetweenChanges = 16;
    static constexpr u64 kNever = ~u64{0};

    bool is_random() const { return number_ >= order_.size() + 2; }

    // The standard library's shuffles differ between platforms, and a schedule must not.
    u64 random() {
        state_ = (state_ ^ state_ >> 31) * 0x9E3779B97F4A7C15 + 1;
        return state_ >> 33;
    }

    u64 number_;
    u64 state_ = 0;
    std::vector<int> order_;
    std::vector<u64> ready_since_; // by warp
    int last_ = 0;
    u64 catching_up_until_ = 0;
};

} // namespace tlt
