#include "spin.h"

#include <numeric>
#include <string_view>
#include <utility>

#include "cluster.h"
#include "numbers.h"

namespace tlt {

void Spin::reset() {
    words_ = {};
    noted_at_ = 0;
    last_read = {};
    note_change(Space::global);
}

void Spin::resume() {
    has_changed_ = true;
    restart();
}

void Spin::restart() {
    if (std::exchange(has_changed_, false) && !stuck_states_.empty()) {
        stuck_states_.clear();
    }
    reads_global = false;
    if (!states_.empty()) {
        states_.clear();
    }
}

u64 Spin::Word::now() const {
    return size >= sizeof(u64)
               ? load_as<u64>(host)
               : std::accumulate(host, host + size, u64{0}, [](u64 sum, u8 byte) { return sum << 8 | byte; });
}

void Spin::note_read(const Access& access, u64 address) {
    // A loop of plain loads can spin too. They count as polls once they have been stale for this long.
    constexpr int kStaleToPoll = 128;
    const bool is_global = access.space == Space::global;
    reads_global |= is_global;
    if ((!is_global && access.space != Space::shared) || std::exchange(noted_at_, cluster_.now) == cluster_.now) {
        return;
    }
    const Request& request = access.request;
    const int item = first_lane(access.items);
    if (is_global || !reads_global) {
        last_read = {request.pc, access.thread(item), request.space, address};
    }
    Word& last = words_[request.pc % words_.size()];
    Word word{access.at(item), request.size};
    word.value = word.now();
    const bool is_stale = word.host == last.host && word.value == last.value;
    stale_idle_ = is_stale ? std::min(stale_idle_ + 1, kStaleToPoll) : 0;
    const bool polls = stale_idle_ == kStaleToPoll || cluster_.launch.program[request.pc].is(Trait::polls);
    cluster_.scheduler.polls += polls ? 1 : 0;
    word.is_polled = is_global && is_stale && polls;
    if (is_global) {
        stale_global_ = is_stale ? std::min(stale_global_ + (polls ? 1 : 0), kStaleToWait) : 0;
    }
    last = word;
}

void Spin::watch_polled_words() {
    watched_.clear();
    std::ranges::copy_if(words_, std::back_inserter(watched_), &Word::is_polled);
}

bool Spin::has_news() const {
    return std::ranges::any_of(watched_, [](const Word& word) { return word.now() != word.value; });
}

bool Spin::repeats(std::unordered_set<u64>& states) const {
    constexpr size_t kMostStates = 4096;
    if (states.size() == kMostStates) {
        states.clear();
    }
    return !states.insert(fingerprint()).second;
}

u64 Spin::fingerprint() const {
    u64 state = timer_readings_;
    const auto mix = [&](u64 value) { state = std::rotl((state ^ value) * 0x9E3779B97F4A7C15, 29); };
    const auto mix_words = [&](std::span<const u32> words) {
        mix(std::hash<std::string_view>{}({reinterpret_cast<const char*>(words.data()), words.size_bytes()}));
    };
    const auto mix_parked = [&](const Parked& parked) {
        mix(1);
        for (const Group& group : parked) {
            mix(group.pc);
            mix_words(group.threads.words());
        }
    };

    mix_parked(cluster_.scheduler.ready);
    mix_parked(cluster_.scheduler.resting);
    mix_parked(cluster_.barriers.waiting_in_cluster());
    for (const Barrier& barrier : cluster_.barriers.all()) {
        mix_parked(barrier.waiting);
    }
    for (const Mbarrier& mbarrier : cluster_.mbarriers.all()) {
        mix_parked(mbarrier.waiting);
    }
    for (const s32 row : words_of(cluster_.launch.config.steering)) {
        mix_words({cluster_.registers[row].words, static_cast<size_t>(cluster_.launch.threads)});
    }
    return state;
}

} // namespace tlt
