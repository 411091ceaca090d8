// Note which pages of global memory a launch reaches.
#include "detectors.h"

namespace tlt {
namespace {

class Footprint : public Observer {
  public:
    explicit Footprint(Cluster& cluster) : global_(cluster.launch.global) {}

    bool watches(Space space) const override { return space == Space::global; }

    void accessed(const Access& access) override {
        for (const int item : EachLane{access.items}) {
            global_.touch(access.address + access.offsets[item], access.request.size);
        }
    }

    void reached(const Stretch& stretch) override { global_.touch(stretch.address, stretch.request.size); }

  private:
    GlobalMemory& global_;
};

} // namespace

std::unique_ptr<Observer> watch_footprint(Cluster& cluster) { return std::make_unique<Footprint>(cluster); }

} // namespace tlt
