// Find accesses to shared memory that nothing orders, and ordinary writes that reach the async proxy with no fence.
#include <utility>

#include "detectors.h"
#include "held_races.h"
#include "read_log.h"

namespace tlt {
namespace {

class Races : public Observer {
  public:
    Races(Cluster& cluster, const Clocks& clocks)
        : cluster_(cluster), program_(cluster.launch.program), clocks_(clocks), held_(cluster, clocks),
          shadow_(cluster.launch.shared_bytes(), cluster.launch.config.smallest_access),
          log_(clocks, shadow_, cluster.launch.shared_bytes()) {}

    bool watches(Space space) const override { return space == Space::shared; }

    bool are_in_step(int warp, int other) const override {
        return &clocks_.view(warp * kWarp) == &clocks_.view(other * kWarp);
    }

    void started() override {
        shadow_.reset();
        log_.clear();
        held_.reset();
        overwritten_.clear();
    }

    void stopped() override { held_.report(); }

    void completed(const Barrier& /*barrier*/, const ThreadSet& waiting) override {
        held_.note_barrier();
        if (waiting == cluster_.scheduler.live && waiting.any()) {
            held_.report();
            log_.forget(clocks_.view(waiting.lowest()).known);
        }
    }

    void signalled(const Mbarrier& mbarrier, const ThreadSet& threads, bool expects_bytes) override {
        held_.note_signal(mbarrier, threads, expects_bytes);
    }

    void tested(const Mbarrier& mbarrier, const ThreadSet& threads, bool /*passes*/) override {
        held_.note_wait(mbarrier, threads);
    }

    void accessed(const Access& access) override {
        if (std::exchange(last_time_, cluster_.now) != cluster_.now) {
            for (const auto& [reads, bytes] : overwritten_) {
                drop(reads, bytes);
            }
            overwritten_.clear();
        }
        shadow_.prepare(access);
        if (access.request.use == Use::read) {
            read(access);
            const Instruction& instruction = program_[access.request.pc];
            log_.add(access, cluster_.now, instruction.is(Trait::observes) && !instruction.is(Trait::lockstep));
        } else {
            log_.file_if_near(access);
            write(access);
        }
    }

  private:
    // What one item has in one chunk.
    struct Piece {
        Side side;
        const Instruction& instruction;
        const Vector& known;
        u32 offset;
        u32 size;
        bool repeats; // it is an ordinary write of the bytes that were there
    };

    template <typename Visit> [[gnu::noinline]] void each_piece(const Access& access, Lanes items, Visit visit) {
        const Request& request = access.request;
        const Instruction& instruction = program_[request.pc];
        const Kind kind = kind_of(request.unit);
        const u32 size = std::min(request.size, kChunkBytes);
        const bool may_repeat =
            request.use == Use::write && !instruction.is(Trait::async_proxy) && !instruction.is(Trait::strong);
        const Lanes repeating = may_repeat ? ~access.changed : 0;
        for (const int item : EachLane{items}) {
            const int thread = access.thread(item);
            const Agent agent = clocks_.agent(kind, kind == Kind::mbarrier ? request.mbarrier : thread);
            const Side side{request.pc, thread, agent, cluster_.now, request.use != Use::read};
            const u32 start = access.offsets[item];
            for (u32 offset = start; offset < start + request.size; offset += size) {
                visit(Piece{side, instruction, clocks_.view(thread).known, offset, size,
                            (repeating & kLaneBit[item]) != 0});
            }
        }
    }

    // Many lanes read a chunk between two writes, and most of them have one view. So a chunk is checked once for a
    // view.
    void read(const Access& access) {
        const bool is_proxy = program_[access.request.pc].is(Trait::async_proxy);
        const Clocks::View* view = common_view(access);
        Lanes doubtful = access.items;
        if (view != nullptr && access.request.size <= kChunkBytes) {
            const u32 mark = 2 * view->serial + (is_proxy ? 1 : 0);
            if (shadow_.are_all_settled(access.lowest, access.highest, mark)) {
                return;
            }
            const Time* const known = view->known.data();
            if (access.is_dense && settle(access.lowest, access.highest, mark, known, is_proxy)) {
                return;
            }
            doubtful = 0;
            for (const int item : EachLane{access.items}) {
                u32& settled = shadow_.settled(access.offsets[item]);
                if (settled == mark || are_known(access.offsets[item] & -kChunkBytes, kChunkBytes, known, is_proxy)) {
                    settled = mark;
                } else {
                    doubtful |= kLaneBit[item];
                }
            }
        }
        each_piece(access, doubtful, [&](const Piece& piece) { check_writes(piece); });
    }

    // Returns whether all the chunks from one offset to another now have the mark.
    bool settle(u32 lowest, u32 highest, u32 mark, const Time* known, bool is_proxy) {
        for (u32 offset = lowest & -kChunkBytes; offset <= highest; offset += kChunkBytes) {
            if (shadow_.settled(offset) != mark && !are_known(offset, kChunkBytes, known, is_proxy)) {
                return false;
            }
            shadow_.settled(offset) = mark;
        }
        return true;
    }

    // Most writes follow only writes that their view knows of, or their own, and no read that it does not.
    void write(const Access& access) {
        const Request& request = access.request;
        const Instruction& instruction = program_[request.pc];
        const Clocks::View* view = common_view(access);
        if (view == nullptr || request.size > kChunkBytes) {
            each_piece(access, access.items, [&](const Piece& piece) { write(piece); });
            return;
        }
        const bool is_proxy = instruction.is(Trait::async_proxy);
        const bool is_strong = instruction.is(Trait::strong);
        const bool is_in_reach = cluster_.launch.blocks == 1;
        const Time* const known = view->known.data();
        const Kind kind = kind_of(request.unit);
        const u32 size = request.size;
        for (const int item : EachLane{access.items}) {
            const u32 offset = access.offsets[item];
            const int thread = access.thread(item);
            const Shadow::Chunk& chunk = shadow_.chunk(offset);
            const bool is_ordered = is_strong && is_in_reach ? follow_atomics(offset, size, known)
                                                             : are_known(offset, size, known, is_proxy, thread);
            if (chunk.twins == 0 && is_ordered &&
                (chunk.reads == 0 ||
                 (!is_strong && drop_if_known(chunk.reads, Shadow::bytes_of(offset, size), known, thread)))) {
                const Agent agent = clocks_.agent(kind, kind == Kind::mbarrier ? request.mbarrier : thread);
                shadow_.write(offset, size, {cluster_.now, agent, request.pc});
            } else {
                each_piece(access, kLaneBit[item], [&](const Piece& piece) { write(piece); });
            }
        }
    }

    // Drops the reads of these bytes as far as they are plainly ordered. Returns whether that was all of them.
    bool drop_if_known(Records::Handle reads, ByteMask bytes, const Time* known, int thread) {
        std::vector<Record>& list = shadow_.records[reads];
        for (size_t at = list.size(); at-- > 0;) {
            const Record& read = list[at];
            if ((read.bytes & bytes) == 0) {
                continue;
            }
            const Agent agent = clocks_.agent(read.kind, read.warp * kWarp + first_lane(read.lanes));
            const bool is_plain = (read.bytes & ~bytes) == 0 && std::has_single_bit(read.lanes);
            if (is_plain && read.time <= known[agent]) {
                list[at] = list.back();
                list.pop_back();
            } else if (is_plain && agent == static_cast<Agent>(thread)) {
                drop_later(reads, bytes);
            } else {
                return false;
            }
        }
        return true;
    }

    const Clocks::View* common_view(const Access& access) const {
        const Clocks::View* view = clocks_.common_view({access.warp, kAllLanes});
        return view != nullptr ? view : clocks_.common_view({access.warp, lanes_of(access)});
    }

    static Lanes lanes_of(const Access& access) {
        Lanes lanes = 0;
        for (int item = 0; item < kWarp; ++item) {
            lanes |= (Lanes{1} << (*access.request.lane_of)[item]) & mask_of(access.items, item);
        }
        return lanes;
    }

    // Whether the last writes to some bytes of a chunk are ordered by `known` alone, or are those of `thread`.
    [[gnu::always_inline]] bool are_known(u32 offset, u32 size, const Time* known, bool is_proxy, int thread = -1) {
        bool are_ordered = true;
        for (const Cell& cell : shadow_.cells(offset, size)) {
            const Stamp& stamp = cell.last;
            are_ordered &= stamp.time <= known[stamp.agent] || stamp.agent == static_cast<Agent>(thread);
            are_ordered &= !is_proxy || !is_ordinary(stamp) || stamp.time <= known[fenced_agent(stamp)];
        }
        return are_ordered;
    }

    // Whether an atomic meets only others of its kind there, or writes that are ordered by `known`.
    bool follow_atomics(u32 offset, u32 size, const Time* known) {
        const auto is_harmless = [&](const Stamp& stamp) {
            return stamp.time <= known[stamp.agent] || program_[stamp.pc].is(Trait::strong);
        };
        return std::ranges::all_of(shadow_.cells(offset, size), [&](const Cell& cell) {
            return is_harmless(cell.last) && (cell.last.time != cluster_.now || is_harmless(cell.replaced));
        });
    }

    void write(const Piece& piece) {
        const bool has_twin = check_writes(piece);
        Shadow::Chunk& chunk = shadow_.chunk(piece.offset);
        const ByteMask bytes = Shadow::bytes_of(piece.offset, piece.size);
        if (chunk.reads != 0) {
            check_reads(piece, bytes, has_twin);
            if (!piece.instruction.is(Trait::strong) && !has_twin) {
                drop_later(chunk.reads, bytes);
            }
        }
        if (chunk.twins != 0 && !has_twin) {
            drop(chunk.twins, bytes);
        }
        shadow_.write(piece.offset, piece.size, {piece.side.time, piece.side.agent, piece.side.pc});
    }

    void drop_later(Records::Handle reads, ByteMask bytes) {
        if (!overwritten_.empty() && overwritten_.back().first == reads) {
            overwritten_.back().second |= bytes;
        } else {
            overwritten_.emplace_back(reads, bytes);
        }
    }

    void drop(Records::Handle handle, ByteMask bytes) {
        std::vector<Record>& list = shadow_.records[handle];
        for (size_t at = list.size(); at-- > 0;) {
            if ((list[at].bytes & ~bytes) == 0) {
                list[at] = list.back();
                list.pop_back();
            } else if ((list[at].bytes & bytes) != 0) {
                list[at].bytes &= ~bytes;
            }
        }
    }

    // Returns whether the piece is a write that repeats another thread's.
    bool check_writes(const Piece& piece) {
        bool has_twin = false;
        u32 offset = piece.offset;
        for (const auto& [stamp, replaced] : shadow_.cells(piece.offset, piece.size)) {
            if (stamp.time == piece.side.time &&
                !clocks_.is_ordered(replaced.agent, replaced.time, piece.side.thread)) {
                note_unordered(replaced, piece, offset);
            }
            if (stamp.time > piece.known[stamp.agent] && !is_own_earlier(stamp, piece)) {
                has_twin |= note_unordered(stamp, piece, offset);
            } else if (piece.instruction.is(Trait::async_proxy) && stamp.time != 0 && is_ordinary(stamp)) {
                check_fence(stamp, piece, offset);
            }
            offset += shadow_.cell_bytes();
        }
        return has_twin;
    }

    bool is_own_earlier(const Stamp& stamp, const Piece& piece) const {
        const Side& side = piece.side;
        return (stamp.agent == side.agent && stamp.time == side.time) ||
               clocks_.is_ordered(stamp.agent, stamp.time, side.thread);
    }

    // Several threads may store one value. Each of them has then written it, and a reader needs to be ordered after
    // only one. Returns whether the piece is such a store.
    bool note_unordered(const Stamp& stamp, const Piece& piece, u32 offset) {
        const Kind kind = clocks_.kind(stamp.agent);
        const int writer = kind == Kind::mbarrier ? 0 : clocks_.thread(stamp.agent);
        Shadow::Chunk& chunk = shadow_.chunk(offset);
        const bool are_stores = kind == Kind::thread && clocks_.kind(piece.side.agent) == Kind::thread;
        if (piece.repeats && (stamp.pc == piece.side.pc || are_stores)) {
            if (kind != Kind::mbarrier) {
                const auto warp = static_cast<u16>(writer / kWarp);
                const ByteMask bytes = Shadow::bytes_of(piece.offset, piece.size);
                shadow_.records.add(chunk.twins, {stamp.time, stamp.pc, kLaneBit[writer % kWarp], warp, bytes, kind});
            }
            return true;
        }
        const auto is_known = [&](const Record& twin) {
            return (twin.bytes & Shadow::bytes_of(offset, 1)) != 0 && unordered_lanes(twin, piece) != twin.lanes;
        };
        const bool knows_twin = !piece.side.writes && std::ranges::any_of(shadow_.records[chunk.twins], is_known);
        const bool is_overwritten_in_turn = piece.side.writes && kind == Kind::thread &&
                                            clocks_.is_out_of_the_way(writer, stamp.time, false, piece.side.thread);
        if (is_overwritten_in_turn && piece.instruction.is(Trait::async_proxy)) {
            check_fence(stamp, piece, offset);
        } else if (!knows_twin && !is_overwritten_in_turn && !are_both_strong(stamp.pc, writer, piece) &&
                   !has_observed(stamp, piece, offset)) {
            held_.add({stamp.pc, writer, stamp.agent, stamp.time, true}, piece.side, offset);
        }
        return false;
    }

    // Whether the piece comes after a strong read that saw this strong write.
    bool has_observed(const Stamp& stamp, const Piece& piece, u32 offset) {
        if (!program_[stamp.pc].is(Trait::strong) || piece.instruction.is(Trait::lockstep)) {
            return false;
        }
        log_.file();
        return std::ranges::any_of(shadow_.records[shadow_.chunk(offset).reads], [&](const Record& read) {
            return read.time > stamp.time && (read.bytes & Shadow::bytes_of(offset, 1)) != 0 &&
                   program_[read.pc].is(Trait::observes) && unordered_lanes(read, piece) != read.lanes;
        });
    }

    // A write that `repeats` a value changes nothing for a read that came after the first such write.
    void check_reads(const Piece& piece, ByteMask bytes, bool repeats) {
        const Shadow::Chunk& chunk = shadow_.chunk(piece.offset);
        for (const Record& read : shadow_.records[chunk.reads]) {
            const auto was_before = [&](const Record& twin) {
                return twin.time < read.time && (twin.bytes & bytes) != 0;
            };
            if (are_both_strong(read.pc, read.warp * kWarp, piece) ||
                (repeats && std::ranges::any_of(shadow_.records[chunk.twins], was_before))) {
                continue;
            }
            for (const int lane : EachLane{(read.bytes & bytes) != 0 ? unordered_lanes(read, piece) : 0}) {
                const Agent agent = clocks_.agent(read.kind, read.warp * kWarp + lane);
                const int reader = clocks_.thread(agent);
                const bool has_landed =
                    read.kind == Kind::thread && clocks_.is_out_of_the_way(reader, read.time, true, piece.side.thread);
                if (!has_landed) {
                    const u32 offset =
                        piece.offset / kChunkBytes * kChunkBytes + std::countr_zero<u32>(read.bytes & bytes);
                    held_.add({read.pc, reader, agent, read.time, false}, piece.side, offset);
                }
            }
        }
    }

    Lanes unordered_lanes(const Record& record, const Piece& piece) const {
        return those_of(record.lanes, [&](int lane) {
            const Agent agent = clocks_.agent(record.kind, record.warp * kWarp + lane);
            return record.time > piece.known[agent] && !clocks_.is_ordered(agent, record.time, piece.side.thread);
        });
    }

    // Lanes that exchange data through volatile accesses make no data race, but they do count on running in step.
    bool are_both_strong(int pc, int thread, const Piece& piece) const {
        const bool counts_on_lockstep = thread / kWarp == piece.side.thread / kWarp &&
                                        (program_[pc].is(Trait::lockstep) || piece.instruction.is(Trait::lockstep));
        return !counts_on_lockstep && clocks_.are_in_scope(program_[pc], thread, piece.instruction, piece.side.thread);
    }

    // By a thread or its cp.async. The agent that the async proxy sees for it is `fenced`.
    bool is_ordinary(const Stamp& stamp) const { return stamp.agent < clocks_.agent(Kind::fenced, 0); }
    Agent fenced_agent(const Stamp& stamp) const { return stamp.agent + clocks_.agent(Kind::fenced, 0); }

    void check_fence(const Stamp& stamp, const Piece& piece, u32 offset) {
        const Side& side = piece.side;
        if (clocks_.is_ordered(fenced_agent(stamp), stamp.time, side.thread)) {
            return;
        }
        // TileLang fences a cp.async after issuing it, and not always again after it has landed.
        const int writer = clocks_.thread(stamp.agent);
        const bool is_sure = !clocks_.is_ordered(clocks_.agent(Kind::fenced, writer), stamp.time, side.thread);
        Events& events = cluster_.launch.events;
        if (events.is_new("unfenced_write", side.pc, stamp.pc, is_sure ? 1 : 0)) {
            events.add("unfenced_write", {{"pc", side.pc},
                                          {"thread", side.thread},
                                          {"overwrites", side.writes},
                                          {"cause", stamp.pc},
                                          {"writer", writer},
                                          {"offset", offset},
                                          {"is_sure", is_sure}});
        }
    }

    Cluster& cluster_;
    const Program& program_;
    const Clocks& clocks_;
    HeldRaces held_;
    Shadow shadow_;
    ReadLog log_;
    // Reads that a write now stands in the way of. They go once all the threads of its instruction have been checked.
    std::vector<std::pair<Records::Handle, ByteMask>> overwritten_;
    Time last_time_ = 0;
};

} // namespace

std::unique_ptr<Observer> watch_races(Cluster& cluster, const Clocks& clocks) {
    return std::make_unique<Races>(cluster, clocks);
}

} // namespace tlt
