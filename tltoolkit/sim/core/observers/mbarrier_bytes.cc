// Find accesses to the bytes of an mbarrier, and copies that signal an mbarrier of another block than they write.
//
// Kernels reuse the memory of an mbarrier that they are done with, without `mbarrier.inval`. So an access is reported
// only when the mbarrier is used again.
#include <map>

#include "detectors.h"

namespace tlt {
namespace {

class MbarrierBytes : public Observer {
  public:
    explicit MbarrierBytes(Cluster& cluster) : cluster_(cluster), events_(cluster.launch.events) {}

    void started() override { intrusions_.clear(); }
    bool watches(Space space) const override { return space == Space::shared; }
    void initialised(const Mbarrier& mbarrier, int /*thread*/) override { intrusions_[mbarrier.offset] = {}; }

    void accessed(const Access& access) override {
        const Request& request = access.request;
        if (request.unit == Unit::mbarrier) {
            check_block(access);
        }
        const bool writes = request.use != Use::read;
        for (auto each = intrusions_.lower_bound(access.lowest / kMbarrierBytes * kMbarrierBytes);
             each != intrusions_.end() && each->first < access.highest + request.size; ++each) {
            const u32 last = each->first + kMbarrierBytes - 1;
            const Lanes items = access.items & lanes_where([&](int item) {
                                    return last - access.offsets[item] < request.size + kMbarrierBytes - 1;
                                });
            if (items != 0 && !each->second.writes) {
                each->second = {request.pc, access.thread(first_lane(items)), writes};
            }
        }
    }

    void uses(int pc, const Mbarrier& mbarrier, const ThreadSet& threads) override {
        const Intrusion& intrusion = intrusions_[mbarrier.offset];
        if (intrusion.pc >= 0 && events_.is_new("accessed_mbarrier", intrusion.pc, 0)) {
            events_.add("accessed_mbarrier", {{"pc", intrusion.pc},
                                              {"thread", intrusion.thread},
                                              {"writes", intrusion.writes},
                                              {"offset", mbarrier.offset},
                                              {"use", pc},
                                              {"user", threads.lowest()}});
        }
    }

  private:
    // The first write since `mbarrier.init`, or else the last read.
    struct Intrusion {
        int pc = -1;
        int thread = 0;
        bool writes = false;
    };

    void check_block(const Access& access) {
        const u32 offset = cluster_.mbarriers.all()[access.request.mbarrier].offset;
        const u64 block_bytes = cluster_.launch.config.block_shared_bytes;
        if (offset / block_bytes != access.lowest / block_bytes) {
            events_.stop("mbarrier_elsewhere", {{"pc", access.request.pc},
                                                {"thread", access.thread(first_lane(access.items))},
                                                {"offset", offset},
                                                {"target", access.lowest}});
        }
    }

    Cluster& cluster_;
    Events& events_;
    std::map<u32, Intrusion> intrusions_; // by the mbarrier's offset
};

} // namespace

std::unique_ptr<Observer> watch_mbarrier_bytes(Cluster& cluster) { return std::make_unique<MbarrierBytes>(cluster); }

} // namespace tlt
