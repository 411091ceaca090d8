#include "flows.h"

#include <map>

namespace tlt {
namespace {

Passage passage_named(const Definition& definition) {
    constexpr u32 kA = 0xF0;
    constexpr u32 kB = 0xCC;
    // By the whole name, or by that without its last part, or by its first part.
    static const std::map<std::string, Passage> passages{
        {"lt", {Flow::tests}},
        {"le", {Flow::tests}},
        {"eq", {Flow::tests}},
        {"ne", {Flow::tests}},
        {"nan", {Flow::tests}},
        {"add.u32", {Flow::adds}},
        {"sub.u32", {Flow::adds}},
        {"mul.u32", {Flow::scales, 1}},
        {"mul.u64", {Flow::scales, 2}},
        {"mad.u64", {Flow::scales, 2}},
        {"mul_wide", {Flow::scales, 1}},
        {"dp4a", {Flow::dots}},
        {"eq.u32", {Flow::differs}},
        {"ne.u32", {Flow::differs}},
        {"clz.u32", {Flow::counts}},
        {"mad.u32", {Flow::scales, 1}},
        {"mov", {Flow::moves, 1}},
        {"shl", {Flow::moves, 1}},
        {"shr", {Flow::moves, 1}},
        {"bfe", {Flow::moves, 1}},
        {"brev", {Flow::moves, 1}},
        {"permute_halves", {Flow::moves, 1}},
        {"bfi", {Flow::moves, 2}},
        {"prmt", {Flow::moves, 2}},
        {"select", {Flow::selects}},
        {"and", {Flow::combines, kA & kB}},
        {"or", {Flow::combines, kA | kB}},
        {"xor", {Flow::combines, kA ^ kB}},
        {"lop3", {Flow::combines}},
        {"widen", {Flow::widens, 16}},
        {"widen.tf32", {Flow::widens, 19}},
        {"widen.e4m3", {Flow::widens, 8}},
        {"widen.e5m2", {Flow::widens, 8}},
        {"load", {Flow::loads}},
        {"load_chunks", {Flow::loads}},
        {"store", {Flow::stores}},
        {"store_chunks", {Flow::stores}},
        {"store_and_signal", {Flow::stores}},
        {"atomic", {Flow::updates}},
        {"shfl", {Flow::meets}},
        {"vote", {Flow::meets}},
        {"match", {Flow::meets}},
        {"redux", {Flow::meets}},
        {"elect", {Flow::meets}},
        {"synchronise_warp", {Flow::meets}},
        {"mma", {Flow::multiplies}},
        {"wgmma", {Flow::multiplies}},
        {"branch_if", {Flow::branches}},
        {"call_out", {Flow::ignores}},
        {"report_if", {Flow::ignores}},
        {"report_unequal", {Flow::ignores}},
        {"barrier", {Flow::steers, 1}},
        {"mbarrier.arrive", {Flow::steers, 1}},
        {"mbarrier.test", {Flow::steers, 1}},
    };
    const std::string& name = definition.name;
    for (const std::string& key : {name, name.substr(0, name.rfind('.')), name.substr(0, name.find('.'))}) {
        if (const auto found = passages.find(key); found != passages.end()) {
            return found->second;
        }
    }
    return {definition.results > 0 ? Flow::mixes : Flow::steers};
}

u32 by_table(u32 table, const std::array<u32, 3>& may_be_zero, const std::array<u32, 3>& may_be_one) {
    std::array<u32, 2> may_give{};
    for (int row = 0; row < 8; ++row) {
        u32 possible = ~0U;
        for (int at = 0; at < 3; ++at) {
            possible &= (row >> (2 - at) & 1) != 0 ? may_be_one[at] : may_be_zero[at];
        }
        may_give[table >> row & 1] |= possible;
    }
    return may_give[0] & may_give[1];
}

// Runs the operation itself, on the marks of the values that it moves.
void move_marks(Cluster& cluster, Marks& marks, const Operation& operation, Warp warp, size_t values) {
    const Words results = operation.rows.first(operation.results);
    const Words moved = operation.rows.subspan(results.size(), values * results.size());
    const Mark control = marks.of(operation.rows.subspan(results.size() + moved.size()), warp.number);
    Mark all = marks.of(moved, warp.number);
    std::vector<s32> rows(operation.rows.begin(), operation.rows.end());
    for (size_t at = 0; at < results.size() + moved.size(); ++at) {
        rows[at] = static_cast<s32>(cluster.launch.config.own_rows + at) << kBankBits;
        cluster.registers.write(rows[at], {warp.number, kAllLanes}, marks.of(operation.rows[at], warp.number).bits);
    }
    Operation on_marks = operation;
    on_marks.rows = rows;
    ThreadSet threads(cluster.launch.warps, warp);
    on_marks.run(cluster, on_marks, threads);
    const Origin of_any = std::ranges::max(all.origins); // for bits that come from another lane
    all.add(control);
    const auto origins =
        per_lane<Origin>([&](int lane) { return all.origins[lane] != 0 ? all.origins[lane] : of_any; });
    for (size_t at = 0; at < results.size(); ++at) {
        const u32* bits = cluster.registers[rows[at]].of(warp.number);
        marks.set(results[at], warp,
                  per_lane<u32>([&](int lane) { return control.bits[lane] != 0 ? ~0U : bits[lane]; }), origins);
    }
}

// The sources of an operation in one warp. Those that it lacks are zero.
struct Sources {
    u32 value(size_t at, int lane) const { return at < rows.size() ? registers[rows[at]].of(warp)[lane] : 0; }
    const Mark& mark(size_t at) const { return marks.of(at < rows.size() ? rows[at] : kZeroRow, warp); }

    // Whether these bits of some rows are zero, and have no mark.
    bool is_zero(size_t first, size_t count, int lane, u32 bits = ~0U) const {
        const size_t last = first + count - 1;
        return ((value(first, lane) | mark(first).bits[lane] | value(last, lane) | mark(last).bits[lane]) & bits) == 0;
    }

    // The bits of the first three that may be one, or with `flip` zero.
    std::array<u32, 3> may_be(u32 flip, int lane) const {
        const auto of = [&](size_t at) { return (value(at, lane) ^ flip) | mark(at).bits[lane]; };
        return {of(0), of(1), of(2)};
    }

    const Registers& registers;
    const Marks& marks;
    Words rows;
    int warp;
};

// `result` starts as the marks of all three sources.
void select_marks(const Sources& sources, Mark& result) {
    for (int lane = 0; lane < kWarp; ++lane) {
        if (sources.mark(2).bits[lane] != 0) {
            result.bits[lane] = sources.mark(0).bits[lane] | sources.mark(1).bits[lane] |
                                (sources.value(0, lane) ^ sources.value(1, lane));
            result.origins[lane] |= kComputed;
        } else {
            const Mark& chosen = sources.mark(sources.value(2, lane) != 0 ? 0 : 1);
            result.bits[lane] = chosen.bits[lane];
            result.origins[lane] = chosen.origins[lane];
        }
    }
}

// Which of the marks on a lane's sources bear on its result.
u32 bearing(const Passage& passage, const Sources& sources, int lane, u32 marks) {
    const u32 value = sources.value(0, lane);
    if (const size_t rows = passage.detail; passage.flow == Flow::scales) {
        const bool vanishes = sources.is_zero(0, rows, lane) || sources.is_zero(rows, rows, lane);
        return vanishes ? sources.mark(2 * rows).bits[lane] | sources.mark(3 * rows - 1).bits[lane] : marks;
    }
    if (passage.flow == Flow::differs) {
        return ((value ^ sources.value(1, lane)) & ~marks) != 0 ? 0 : marks;
    }
    if (passage.flow == Flow::counts) {
        return (value & ~marks) > marks ? 0 : marks;
    }
    for (u32 byte = 0xFF; passage.flow == Flow::dots && byte != 0; byte <<= 8) {
        if (sources.is_zero(0, 1, lane, byte) || sources.is_zero(1, 1, lane, byte)) {
            marks = (marks & ~byte) | sources.mark(2).bits[lane];
        }
    }
    return marks;
}

// Marks the result of each of `lanes`, from what the lanes that it meets have `given`.
void exchange_marks(const Exchange& exchange, const Operation& operation, Lanes lanes, const Mark& given,
                    Mark& result) {
    const std::string& name = definitions()[operation.code].name;
    const u32 of_tally = name.starts_with("vote") ? 1 : ~0U;
    const Lanes marked = given.lanes();
    for (const int lane : EachLane{lanes}) {
        if (exchange.from != nullptr) {
            const int from = (*exchange.from)[lane];
            const bool is_there = (exchange.members[lane] & kLaneBit[from]) != 0;
            result.bits[lane] = is_there ? given.bits[from] : ~0U;
            result.origins[lane] = is_there ? given.origins[from] : origin_at(operation.pc) | kAbsent;
        } else if (const Lanes seen = exchange.members[lane] & marked; seen != 0) {
            result.bits[lane] = name == "vote.ballot" ? seen : of_tally;
            result.origins[lane] = given.origins[first_lane(seen)] | kComputed;
        }
    }
}

} // namespace

const Passage& passage_of(const Operation& operation) {
    static const std::vector<Passage> by_code = [] {
        std::vector<Passage> found;
        std::ranges::transform(definitions(), std::back_inserter(found), passage_named);
        return found;
    }();
    return by_code[operation.code];
}

void pass_marks(Cluster& cluster, Marks& marks, const Operation& operation, Warp warp) {
    const Words results = operation.rows.first(operation.results);
    const Words sources = operation.rows.subspan(operation.results);
    if (!marks.has(sources, warp.number)) {
        return marks.clear(results, warp);
    }
    const Passage passage = passage_of(operation);
    Mark all = marks.of(sources, warp.number);
    const Sources given{cluster.registers, marks, sources, warp.number};
    switch (passage.flow) {
    case Flow::moves:
        return move_marks(cluster, marks, operation, warp, passage.detail);
    case Flow::selects:
        select_marks(given, all);
        return marks.set(results[0], warp, all.bits, all.origins);
    case Flow::combines:
        for (const int lane : EachLane{warp.lanes & all.lanes()}) {
            const u32 table = passage.detail != 0 ? passage.detail : given.value(3, lane);
            all.bits[lane] = by_table(table, given.may_be(~0U, lane), given.may_be(0, lane));
        }
        return marks.set(results[0], warp, all.bits, all.origins, kComputed);
    case Flow::widens:
        all.bits = per_lane<u32>(
            [&](int lane) { return all.bits[lane] >> given.value(1, lane) % 32 << (32 - passage.detail); });
        return marks.spread(results, warp, all);
    default:
        break;
    }
    for (const int lane : EachLane{warp.lanes & all.lanes()}) {
        const u32 bits = bearing(passage, given, lane, all.bits[lane]);
        all.bits[lane] = bits | -bits;
    }
    if ((passage.flow == Flow::adds || passage.flow == Flow::scales) && results.size() == 1) {
        return marks.set(results[0], warp, all.bits, all.origins, kComputed);
    }
    marks.spread(results, warp, all, passage.flow == Flow::tests || passage.flow == Flow::differs ? 1 : ~0U);
}

// The rows are two results, the mask and the sources. Lanes that meet may be at different instructions.
void pass_marks(const Program& program, Marks& marks, const Exchange& exchange) {
    const int warp = exchange.warp.number;
    Mark given;
    Mark control;
    for (const Group& group : exchange.met) {
        const Operation& operation = program[group.pc].operations.back();
        const Words sources = operation.rows.subspan(3);
        const size_t values = exchange.from != nullptr ? 1 : sources.size();
        for (const auto& [into, rows] :
             {std::pair(&given, sources.first(values)), {&control, sources.subspan(values)}}) {
            const Mark mark = marks.of(rows, warp);
            blend(into->bits.data(), group.threads[warp], mark.bits);
            blend(into->origins.data(), group.threads[warp], mark.origins);
        }
    }
    for (const Group& group : exchange.met) {
        Mark result = control;
        const Operation& operation = program[group.pc].operations.back();
        exchange_marks(exchange, operation, group.threads[warp] & ~control.lanes(), given, result);
        const Words rows = operation.rows;
        marks.set(rows[0], {warp, group.threads[warp]}, result.bits, result.origins);
        marks.spread(rows.subspan(1, 1), {warp, group.threads[warp]}, exchange.from != nullptr ? control : result, 1);
    }
}

} // namespace tlt
