#include "grid.h"

#include <chrono>
#include <utility>

namespace tlt {

Grid::Grid(const tlt_launch& config) : launch(config), total_(config.clusters) {}

bool Grid::advance() {
    using Clock = std::chrono::steady_clock;
    constexpr auto kSlice = std::chrono::milliseconds(50);
    constexpr u64 kStepsBetweenLooks = 512;

    if (current == nullptr && total_ != 0) {
        choose_next();
    }
    launch.wants_pause = false;
    const auto deadline = Clock::now() + kSlice;
    while (finished < total_ && !launch.wants_pause && Clock::now() < deadline) {
        if (const Turn turn = current->run(kStepsBetweenLooks); turn != Turn::paused) {
            end_turn(turn);
        }
    }
    return finished == total_;
}

void Grid::end_turn(Turn turn) {
    Resident& resident = residents_[current->slot];
    if (turn == Turn::interrupted && host_ == nullptr) {
        return invite_guest();
    }
    if (turn == Turn::interrupted && current->scheduler.schedule.preempts()) {
        return;
    }
    resident.is_live = turn != Turn::finished;
    resident.is_interrupted = turn == Turn::interrupted;
    // A lone cluster that spins can only be waiting for the host or another stream, so it runs on.
    const bool spins = !current->scheduler.ready.empty() || !current->scheduler.resting.empty();
    resident.is_stuck = turn == Turn::stuck && (total_ > 1 || !spins);
    resident.changes_seen = launch.global.changes;
    if (resident.is_live) {
        current->spin.watch_polled_words();
    }
    finished += turn == Turn::finished ? 1 : 0;
    if (host_ != nullptr) {
        current = std::exchange(host_, nullptr);
        current->carry_on();
    } else if (finished < total_) {
        choose_next();
    } else {
        current->tell(&Observer::launch_ended);
    }
}

void Grid::invite_guest() {
    constexpr u64 kMostOverlapping = 4;
    Cluster* const host = current;
    Resident& resident = residents_[host->slot];
    resident.is_interrupted = false;
    host->spin.forget_polled_words();
    const bool overlaps = host->scheduler.schedule.overlaps_clusters();
    if (resume_another(overlaps ? Whom::also_interrupted : Whom::with_news, last_guest_) ||
        (overlaps && started_ - finished < kMostOverlapping && start_another())) {
        host_ = host;
        last_guest_ = current->slot;
    }
}

void Grid::choose_next() {
    if (start_another() || resume_another(Whom::also_interrupted, current->slot) ||
        resume_another(Whom::any, current->slot)) {
        return;
    }
    current = std::ranges::min_element(residents_, {}, [](const Resident& each) {
                  return std::pair(!each.is_live, each.cluster->number);
              })->cluster.get();
    current->report_waits();
    launch.events.stop("hang", {{"resident", started_ - finished}, {"unstarted", total_ - started_}});
}

bool Grid::start_another() {
    if (started_ == total_ || started_ - finished == launch.config.resident_clusters) {
        return false;
    }
    if (current == nullptr || residents_[current->slot].is_live) {
        auto free = std::ranges::find(residents_, false, &Resident::is_live);
        if (free == residents_.end()) {
            free = residents_.insert(free, {std::make_unique<Cluster>(launch, static_cast<int>(residents_.size()))});
        }
        current = free->cluster.get();
    }
    residents_[current->slot].is_live = true;
    residents_[current->slot].is_interrupted = false;
    const tlt_launch& config = launch.config;
    const u64 next = Schedule::cluster_in_turn(config.schedule, started_, total_, config.resident_clusters);
    current->start(config.samples.count != 0 ? config.samples.data[next] : next);
    ++started_;
    return true;
}

// Sweeps up and down the slots, so that a chain of blocks that wait for their neighbours ends in one pass either way.
bool Grid::resume_another(Whom whom, int slot) {
    const bool must_wait = whom == Whom::any;
    const int count = static_cast<int>(residents_.size());
    int direction = direction_;
    for (int tried = 0; tried < 2 * count; ++tried) {
        if (slot + direction < 0 || slot + direction == count) {
            direction = -direction;
        } else {
            slot += direction;
        }
        const Resident& resident = residents_[slot];
        const bool may_go_on = !resident.is_stuck || resident.changes_seen != launch.global.changes;
        const bool is_due = resident.is_interrupted ? whom != Whom::with_news : resident.cluster->spin.has_news();
        if (resident.is_live && (must_wait ? may_go_on : is_due)) {
            direction_ = direction;
            current = resident.cluster.get();
            current->resume(must_wait);
            return true;
        }
    }
    return false;
}

void Grid::abandon() {
    for (const Resident& resident : residents_) {
        if (resident.is_live) {
            launch.events.cluster = resident.cluster->number;
            resident.cluster->tell(&Observer::stopped);
        }
    }
}

} // namespace tlt
