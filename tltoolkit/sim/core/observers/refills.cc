// Find ordinary reads of shared memory that a bulk copy overwrites in their turn, but with no proxy fence between.
// Only the last read of each chunk is kept.
#include "detectors.h"
#include "shadow.h"

namespace tlt {
namespace {

class Refills : public Observer {
  public:
    Refills(Cluster& cluster, const Clocks& clocks)
        : cluster_(cluster), clocks_(clocks), reads_(cluster.launch.shared_bytes() / kChunkBytes, {}) {}

    bool watches(Space space) const override { return space == Space::shared; }
    void started() override { reads_.reset(); }

    void accessed(const Access& access) override {
        const Request& request = access.request;
        const bool is_read = request.unit == Unit::thread && request.use == Use::read;
        const bool is_refill = request.use == Use::write && cluster_.launch.program[request.pc].is(Trait::async_proxy);
        if (!is_read && !is_refill) {
            return;
        }
        reads_.prepare(access.lowest / kChunkBytes, access.highest / kChunkBytes);
        for (const int item : EachLane{access.items}) {
            Stamp& read = reads_[access.offsets[item] / kChunkBytes];
            if (is_read) {
                read = {cluster_.now, static_cast<Agent>(access.thread(item)), request.pc};
            } else if (read.time != 0) {
                check(std::exchange(read, {}), access, item);
            }
        }
    }

  private:
    void check(const Stamp& read, const Access& refill, int item) {
        const int thread = refill.thread(item);
        const auto reader = static_cast<int>(read.agent);
        const int pc = refill.request.pc;
        Events& events = cluster_.launch.events;
        if (!clocks_.is_ordered(clocks_.agent(Kind::fenced, reader), read.time, thread) &&
            (clocks_.is_ordered(read.agent, read.time, thread) ||
             clocks_.is_out_of_the_way(reader, read.time, true, thread)) &&
            events.is_new("unfenced_read", pc, read.pc)) {
            events.add("unfenced_read", {{"pc", pc},
                                         {"thread", thread},
                                         {"cause", read.pc},
                                         {"reader", reader},
                                         {"offset", refill.offsets[item]}});
        }
    }

    static constexpr size_t kPageChunks = 64;

    Cluster& cluster_;
    const Clocks& clocks_;
    Paged<Stamp, kPageChunks> reads_;
};

} // namespace

std::unique_ptr<Observer> watch_refills(Cluster& cluster, const Clocks& clocks) {
    return std::make_unique<Refills>(cluster, clocks);
}

} // namespace tlt
