// Advance the clocks at flags and locks in shared memory.
#include <unordered_map>

#include "detectors.h"

namespace tlt {
namespace {

class Flags : public Observer {
  public:
    Flags(Cluster& cluster, Clocks& clocks) : cluster_(cluster), clocks_(clocks) {}

    void started() override { released_.clear(); }
    bool watches(Space space) const override { return space == Space::shared; }

    void accessed(const Access& access) override {
        const Request& request = access.request;
        const Instruction& instruction = cluster_.launch.program[request.pc];
        for (Lanes rest = instruction.is(Trait::orders) ? access.items : 0; rest != 0;) {
            const u32 offset = access.offsets[first_lane(rest)];
            const Lanes same = rest & lanes_where([&](int item) { return access.offsets[item] == offset; });
            const ThreadSet threads(cluster_.launch.warps, {access.warp, same});
            rest &= ~same;
            if (request.use != Use::read) {
                clocks_.release(threads, released_[offset]);
            }
            if (const auto flag = released_.find(offset); flag != released_.end() && instruction.is(Trait::polls)) {
                clocks_.acquire(threads, flag->second);
            }
        }
    }

  private:
    Cluster& cluster_;
    Clocks& clocks_;
    std::unordered_map<u32, Vector> released_; // by offset
};

} // namespace

std::unique_ptr<Observer> watch_flags(Cluster& cluster, Clocks& clocks) {
    return std::make_unique<Flags>(cluster, clocks);
}

} // namespace tlt
