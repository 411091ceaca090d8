#include "visits.h"

#include <utility>

namespace tlt {

u32 Visits::allocate() {
    if (free_ != 0) {
        return std::exchange(free_, visits_[free_].next);
    }
    if (visits_.size() == ~Link{0} / kWarp) {
        throw std::bad_alloc();
    }
    visits_.push_back({});
    return visits_.size() - 1;
}

// Frees the visits that no cell leads to. If the rest take more than a byte for each byte touched, long runs are cut.
void Visits::collect(History& history) {
    constexpr size_t kShortRun = 4;
    std::vector<bool> is_live;
    size_t live = mark(history, visits_.size(), is_live);
    if (live > kLeastLimit / 2 + bytes_touched / sizeof(Visit)) {
        live = mark(history, kShortRun, is_live);
    }
    for (u32 number = visits_.size() - 1; number >= 2; --number) {
        if (!is_live[number]) {
            visits_[number].next = std::exchange(free_, number);
        }
    }
    last_ = 0;
    limit_ = std::max({kLeastLimit, live + live / 2, live + bytes_touched / sizeof(Visit) / 2});
}

size_t Visits::mark(History& history, size_t longest_run, std::vector<bool>& is_live) {
    is_live.assign(visits_.size(), false);
    size_t live = 0;
    const auto mark_run = [&](Link link) {
        for (size_t length = 1; is_visit(link) && !is_live[link / kWarp]; ++length) {
            Visit& visit = visits_[link / kWarp];
            is_live[link / kWarp] = true;
            ++live;
            if (visit.run == RunOf::reads && is_stranded(link, history)) {
                visit.next = 0;
            } else if (length == longest_run && visit.next != 0) {
                visit.next = kGap;
            }
            link = visit.next;
        }
    };
    cells.each_segment([&](std::span<const Link> links) {
        u32 last = 0;
        for (const Link link : links) {
            if (std::exchange(last, link / kWarp) != link / kWarp && is_visit(link)) {
                mark_run(link);
                mark_run((*this)[link].before);
            }
        }
    });
    return live;
}

} // namespace tlt
