#include "mbarriers.h"

#include "cluster.h"

namespace tlt {

Mbarriers::Mbarriers(Cluster& cluster)
    : cluster_(cluster), addresses_(cluster.launch.threads), timed_out_(cluster.nobody()) {}

void Mbarriers::reset() {
    mbarriers_.clear();
    timed_out_.clear();
}

Mbarrier* Mbarriers::find(u32 offset) {
    const auto found = std::ranges::find(mbarriers_, offset, &Mbarrier::offset);
    return found == mbarriers_.end() ? nullptr : &*found;
}

ThreadSet Mbarriers::in_first_block(const ThreadSet& threads) const {
    return cluster_.launch.in_block(threads, cluster_.launch.block_of(threads.lowest()));
}

u32 Mbarriers::offset_of(int pc, Space space, u64 address, int thread) {
    const auto place = cluster_.memory.locate({pc, Use::read, space, kMbarrierBytes, kMbarrierBytes}, address, thread);
    if (place.space != Space::shared) {
        cluster_.launch.events.stop("mbarrier_outside_shared", {{"pc", pc}});
    }
    return place.offset;
}

void Mbarriers::initialise(int pc, u32 offset, int thread, u32 count) {
    Events& events = cluster_.launch.events;
    if (count == 0 || count > kHighestCount) {
        events.stop("bad_mbarrier_count", {{"pc", pc}, {"offset", offset}, {"count", count}});
    }
    retire(pc, offset, thread);
    Mbarrier* mbarrier = find(offset);
    if (mbarrier == nullptr) {
        if (mbarriers_.size() == kMostMbarriers) {
            events.stop("too_many_mbarriers", {{"pc", pc}, {"limit", kMostMbarriers}});
        }
        mbarrier = &mbarriers_.emplace_back(Mbarrier{static_cast<int>(mbarriers_.size()), offset});
    }
    *mbarrier = {mbarrier->number, offset, true, pc, pc, count, count};
    cluster_.tell(&Observer::initialised, *mbarrier, thread);
}

// Several threads may invalidate the same mbarrier.
void Mbarriers::invalidate(int pc, u32 offset, int thread) {
    if (find(offset) == nullptr) {
        cluster_.launch.events.stop("no_mbarrier", {{"pc", pc}, {"thread", thread}, {"offset", offset}});
    }
    retire(pc, offset, thread);
}

void Mbarriers::retire(int pc, u32 offset, int thread) {
    require_own(pc, offset, cluster_.only(thread));
    cluster_.spin.note_change();
    Mbarrier* mbarrier = find(offset);
    if (mbarrier == nullptr || !mbarrier->is_valid) {
        return;
    }
    if (!mbarrier->waiting.empty() || mbarrier->unawaited_copy >= 0 || mbarrier->pending_bytes != 0) {
        cluster_.launch.events.stop("mbarrier_in_use",
                                    {{"pc", pc},
                                     {"thread", thread},
                                     {"offset", offset},
                                     {"wait", mbarrier->waiting.empty() ? -1 : mbarrier->waiting.begin()->pc},
                                     {"copy", mbarrier->unawaited_copy},
                                     {"pending_bytes", mbarrier->pending_bytes},
                                     {"cause", mbarrier->last_signalled_at}});
    }
    mbarrier->is_valid = false;
}

void Mbarriers::require_own(int pc, u32 offset, const ThreadSet& threads) const {
    Launch& launch = cluster_.launch;
    if (launch.blocks == 1) {
        return;
    }
    const auto block = static_cast<int>(offset / launch.config.block_shared_bytes);
    if (const ThreadSet others = threads - launch.in_block(threads, block); others.any()) {
        launch.events.stop("remote_mbarrier", {{"pc", pc}, {"thread", others.lowest()}, {"offset", offset}});
    }
}

Mbarrier& Mbarriers::at(int pc, Space space, u64 address, const ThreadSet& threads) {
    const u32 offset = offset_of(pc, space, address, threads.lowest());
    Mbarrier* mbarrier = find(offset);
    if (mbarrier == nullptr || !mbarrier->is_valid) {
        cluster_.launch.events.stop("no_mbarrier", {{"pc", pc}, {"thread", threads.lowest()}, {"offset", offset}});
    }
    cluster_.tell(&Observer::uses, pc, *mbarrier, threads);
    return *mbarrier;
}

// Threads come in order, and a phase may end between two.
void Mbarriers::arrive(int pc, Mbarrier& mbarrier, const ThreadSet& threads, const Arrival& arrival) {
    if (arrival.must_be_own) {
        require_own(pc, mbarrier.offset, threads);
    }
    const u32 phase = mbarrier.phase;
    ThreadSet batch = cluster_.nobody();
    s64 bytes = 0;
    const auto signal = [&] {
        cluster_.tell(&Observer::signalled, mbarrier, batch, arrival.expects_bytes);
        transact(pc, mbarrier, bytes);
        batch.clear();
        bytes = 0;
    };
    threads.each_thread([&](int thread) {
        const u32 count = arrival.counts[thread];
        mbarrier.pending -= count;
        if (mbarrier.pending < 0) {
            cluster_.launch.events.stop("too_many_arrivals", {{"pc", pc},
                                                              {"thread", thread},
                                                              {"offset", mbarrier.offset},
                                                              {"expected", mbarrier.expected},
                                                              {"cause", mbarrier.initialised_at}});
        }
        mbarrier.expected -= arrival.drops ? count : 0;
        bytes += arrival.bytes[thread];
        batch.add(thread);
        arrival.phases[thread] = mbarrier.phase;
        if (mbarrier.pending == 0 && count != 0) {
            signal();
        }
    });
    if (batch.any()) {
        signal();
    }
    Events& events = cluster_.launch.events;
    if (arrival.must_not_complete && mbarrier.phase != phase && events.is_new("completes_phase", pc, 0)) {
        events.add("completes_phase", {{"pc", pc}, {"offset", mbarrier.offset}});
    }
}

void Mbarriers::deliver(int pc, Mbarrier& mbarrier, s64 bytes) {
    cluster_.tell(&Observer::delivered, mbarrier);
    mbarrier.unawaited_copy = pc;
    mbarrier.copy_phase = mbarrier.phase;
    transact(pc, mbarrier, -bytes);
}

void Mbarriers::transact(int pc, Mbarrier& mbarrier, s64 more_bytes) {
    mbarrier.pending_bytes += more_bytes;
    if (std::abs(mbarrier.pending_bytes) > kHighestCount) {
        cluster_.launch.events.stop("bad_byte_count",
                                    {{"pc", pc}, {"offset", mbarrier.offset}, {"count", mbarrier.pending_bytes}});
    }
    mbarrier.last_signalled_at = pc;
    ++cluster_.scheduler.progress;
    cluster_.spin.note_change();
    if (mbarrier.pending == 0 && mbarrier.pending_bytes == 0) {
        cluster_.tell(&Observer::phase_ended, mbarrier);
        ++mbarrier.phase;
        mbarrier.pending = mbarrier.expected;
        cluster_.scheduler.send_all(mbarrier.waiting);
    }
}

bool Mbarriers::test(int pc, Mbarrier& mbarrier, ThreadSet& threads, u32 parity) {
    require_own(pc, mbarrier.offset, threads);
    const bool passes = mbarrier.phase % 2 != parity;
    if (passes && mbarrier.phase != mbarrier.copy_phase) {
        mbarrier.unawaited_copy = -1;
    }
    cluster_.tell(&Observer::tested, mbarrier, threads, passes);
    if (!passes) {
        mbarrier.waiting.add(pc, threads - timed_out_);
        threads &= timed_out_;
    }
    timed_out_ -= threads;
    return passes;
}

bool Mbarriers::time_out() {
    bool has_waiters = false;
    for (Mbarrier& mbarrier : mbarriers_) {
        has_waiters |= !mbarrier.waiting.empty();
        timed_out_ |= mbarrier.waiting.all(cluster_.launch.warps);
        cluster_.scheduler.send_all(mbarrier.waiting);
    }
    return has_waiters;
}

void Mbarriers::report_waits() const {
    for (const Mbarrier& mbarrier : mbarriers_) {
        for (const Group& group : mbarrier.waiting) {
            cluster_.launch.events.add("waits_at_mbarrier", {{"pc", group.pc},
                                                             {"threads", group.threads},
                                                             {"offset", mbarrier.offset},
                                                             {"phase", mbarrier.phase},
                                                             {"pending", mbarrier.pending},
                                                             {"expected", mbarrier.expected},
                                                             {"pending_bytes", mbarrier.pending_bytes},
                                                             {"cause", mbarrier.last_signalled_at}});
        }
    }
}

} // namespace tlt
