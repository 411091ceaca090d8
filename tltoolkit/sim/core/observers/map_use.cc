// Find tensor maps that the launch has written, and that TMA uses with no fence of the tensor map proxy.
//
// The writer needs a release fence, and after that the user, or a thread of its block before it, an acquire fence.
#include <map>

#include "../instructions/tensor_map.h"
#include "detectors.h"

namespace tlt {
namespace {

class MapUse : public Observer {
  public:
    MapUse(Cluster& cluster, const Clocks& clocks)
        : cluster_(cluster), clocks_(clocks), visits_(cluster.launch.records->visits) {}

    void started() override { acquired_.clear(); }

    void acquired_map(int thread, u64 address) override {
        const Visit write = last_write(address);
        Acquired& acquired = acquired_[{address, cluster_.launch.block_of(thread)}];
        if (acquired.write != std::pair(write.life, write.time)) {
            acquired = {{write.life, write.time}, {}};
        }
        if (is_released(write)) {
            acquired.times.try_emplace(thread, cluster_.now);
        }
    }

    void reached(const Stretch& stretch) override {
        if (stretch.position >= 0 || stretch.request.use != Use::read) {
            return;
        }
        const Visit write = last_write(stretch.address);
        if (write.time == 0) {
            return;
        }
        const Acquired& acquired = acquired_[{stretch.address, cluster_.launch.block_of(stretch.thread)}];
        const auto is_before = [&](const auto& each) {
            return clocks_.is_ordered(each.first, each.second, stretch.thread);
        };
        const bool is_acquired =
            acquired.write == std::pair(write.life, write.time) && std::ranges::any_of(acquired.times, is_before);
        Events& events = cluster_.launch.events;
        if (!is_acquired && events.is_new("unfenced_map", stretch.request.pc, write.pc)) {
            events.add("unfenced_map", {{"pc", stretch.request.pc},
                                        {"thread", stretch.thread},
                                        {"address", stretch.address},
                                        {"cause", write.pc},
                                        {"is_released", is_released(write)}});
        }
    }

  private:
    struct Acquired {
        std::pair<u32, Time> write; // the last before the fences: its cluster and its time
        std::map<int, Time> times;  // by thread
    };

    bool is_released(const Visit& write) const {
        return write.time == 0 || clocks_.history.life(write.life).last_map_fence >= write.time ||
               (write.life != clocks_.life && clocks_.history.life(clocks_.life).last_map_fence != 0);
    }

    // Its time is zero if the launch has made none.
    Visit last_write(u64 address) {
        Visit last{};
        if (address % kTensorMapAlignment != 0 || !visits_.cells.has(address)) {
            return last;
        }
        for (u64 half = address; half < address + kTensorMapBytes; half += kTensorMapAlignment) {
            for (Link link : visits_.cells.at(half, kTensorMapAlignment)) {
                link = link != 0 && visits_[link].run == RunOf::reads ? visits_.before(link) : link;
                if (link != 0 && std::pair(visits_[link].life, visits_[link].time) > std::pair(last.life, last.time)) {
                    last = visits_[link];
                }
            }
        }
        return last;
    }

    Cluster& cluster_;
    const Clocks& clocks_;
    Visits& visits_;
    std::map<std::pair<u64, int>, Acquired> acquired_; // by address and block
};

} // namespace

std::unique_ptr<Observer> watch_map_use(Cluster& cluster, const Clocks& clocks) {
    return std::make_unique<MapUse>(cluster, clocks);
}

} // namespace tlt
