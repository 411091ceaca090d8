// Barriers, mbarriers, fences, and groups of asynchronous operations.
#include "../cluster.h"
#include "families.h"

namespace tlt {
namespace {

// Rows: the result, the barrier's number, the count of threads or zero, and the vote.
// Numbers: the tally, and whether the threads wait.
void meet_in_block(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const Registers::Row numbers = cluster.registers[operation.rows[1]];
    const Registers::Row counts = cluster.registers[operation.rows[2]];
    const bool waits = operation.number<bool>(1);
    const auto arrive = [&](u32 number, u32 count, const ThreadSet& those) {
        if (number >= kBlockBarriers || count % kWarp != 0) {
            cluster.launch.events.stop("bad_barrier", {{"pc", operation.pc}, {"number", number}, {"count", count}});
        }
        const bool votes = operation.number<Tally>(0) != Tally::none;
        const ThreadSet yes = votes ? cluster.registers.where(operation.rows[3], those) : cluster.nobody();
        cluster.barriers.arrive(operation.pc, those, number, count, waits, yes);
    };
    if (numbers.is_uniform() && counts.is_uniform()) {
        arrive(numbers[0], counts[0], threads);
    } else {
        partition(
            threads, [&](int thread) { return u64{numbers[thread]} << 32 | counts[thread]; },
            [&](u64 key, const ThreadSet& those) {
                arrive(static_cast<u32>(key >> 32), static_cast<u32>(key), those);
            });
    }
    if (waits) {
        threads.clear();
    }
}

void arrive_in_cluster(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.barriers.arrive_in_cluster(operation.pc, threads);
}

void wait_in_cluster(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.barriers.wait_in_cluster(operation.pc, threads);
}

// Numbers: what it orders.
void fence(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.tell(&Observer::fenced, operation.number<Fence>(0), threads);
}

// Rows: the address of a tensor map.
void acquire_map(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    threads.each_thread([&](int thread) {
        cluster.tell(&Observer::acquired_map, thread, cluster.registers.address(operation.rows, thread));
    });
}

// Numbers: the queue.
void commit(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.tell(&Observer::committed, operation.number<Queue>(0), threads);
}

// The bytes moved when the operations were issued, so only observers care. Numbers: the queue, the groups left open.
void wait_for_groups(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    cluster.tell(&Observer::waited, operation.number<Queue>(0), threads, operation.number(1));
}

// The operations on an mbarrier have its address in their last rows, and its space as their first number.

template <typename Visit>
void each_mbarrier(Cluster& cluster, const Operation& operation, const ThreadSet& threads, Visit visit) {
    cluster.mbarriers.each(operation.pc, operation.number<Space>(0), cluster.registers,
                           operation.rows.last(kAddressRows), threads, visit);
}

u32 mbarrier_offset(Cluster& cluster, const Operation& operation, int thread) {
    const u64 address = cluster.registers.address(operation.rows.last(kAddressRows), thread);
    return cluster.mbarriers.offset_of(operation.pc, operation.number<Space>(0), address, thread);
}

// Rows: the count.
void initialise(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    threads.each_thread([&](int thread) {
        const u32 count = cluster.registers[operation.rows[0]][thread];
        cluster.mbarriers.initialise(operation.pc, mbarrier_offset(cluster, operation, thread), thread, count);
    });
}

void invalidate(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    threads.each_thread([&](int thread) {
        cluster.mbarriers.invalidate(operation.pc, mbarrier_offset(cluster, operation, thread), thread);
    });
}

// Rows: the phase as a result, the count, the bytes to expect.
// Numbers: whether it expects bytes, whether it drops out, whether the phase must wait for the thread's copies, whether
// the mbarrier must be in the thread's own block, and whether the phase must not end.
void arrive(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    Registers& registers = cluster.registers;
    const Arrival arrival{registers[operation.rows[1]],       registers[operation.rows[2]], operation.number<bool>(1),
                          operation.number<bool>(2),          operation.number<bool>(4),    operation.number<bool>(5),
                          registers.target(operation.rows[0])};
    each_mbarrier(cluster, operation, threads, [&](Mbarrier& mbarrier, const ThreadSet& those) {
        if (operation.number<bool>(3)) {
            cluster.tell(&Observer::awaits_unit, mbarrier, Unit::copy, those);
        }
        cluster.mbarriers.arrive(operation.pc, mbarrier, those, arrival);
    });
}

// Rows: the bytes. Numbers: 1 to expect them, or -1 to complete them.
void transact(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    each_mbarrier(cluster, operation, threads, [&](Mbarrier& mbarrier, const ThreadSet& those) {
        s64 bytes = 0;
        those.each_thread([&](int thread) { bytes += cluster.registers[operation.rows[0]][thread]; });
        cluster.mbarriers.transact(operation.pc, mbarrier, bytes * operation.number(1));
    });
}

// Rows: the result, and the parity.
void test(Cluster& cluster, const Operation& operation, ThreadSet& threads) {
    const ThreadSet odd = cluster.registers.where(operation.rows[1], threads);
    ThreadSet going = cluster.nobody();
    each_mbarrier(cluster, operation, threads, [&](Mbarrier& mbarrier, const ThreadSet& those) {
        for (const u32 parity : {0, 1}) {
            if (ThreadSet some = parity == 0 ? those - odd : those & odd; some.any()) {
                const bool passes = cluster.mbarriers.test(operation.pc, mbarrier, some, parity);
                cluster.registers.fill(operation.rows[0], some, passes ? 1 : 0);
                going |= some;
            }
        }
    });
    threads = going;
}

} // namespace

void define_synchronisation(Definitions& all) {
    all.push_back({"barrier", meet_in_block, kDiverts});
    all.push_back({"cluster.arrive", arrive_in_cluster});
    all.push_back({"cluster.wait", wait_in_cluster, kDiverts});
    all.push_back({"fence", fence});
    all.push_back({"acquire_map", acquire_map});
    all.push_back({"commit", commit});
    all.push_back({"wait", wait_for_groups});
    all.push_back({"mbarrier.init", initialise});
    all.push_back({"mbarrier.inval", invalidate});
    all.push_back({"mbarrier.arrive", arrive});
    all.push_back({"mbarrier.transact", transact});
    all.push_back({"mbarrier.test", test, kDiverts});
}

} // namespace tlt
