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
        {"mul.u32", {Flow::scales}},
        {"mad.u32", {Flow::scales}},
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
    const auto value = [&](size_t at, int lane) {
        return at < sources.size() ? cluster.registers[sources[at]].of(warp.number)[lane] : 0;
    };
    const auto mark = [&](size_t at) -> const Mark& {
        return marks.of(at < sources.size() ? sources[at] : kZeroRow, warp.number);
    };
    const auto is_zero = [&](size_t at, int lane) { return (value(at, lane) | mark(at).bits[lane]) == 0; };
    switch (passage.flow) {
    case Flow::moves:
        return move_marks(cluster, marks, operation, warp, passage.detail);
    case Flow::selects:
        for (const int lane : EachLane{warp.lanes & ~mark(2).lanes()}) {
            const Mark& chosen = mark(value(2, lane) != 0 ? 0 : 1);
            all.bits[lane] = chosen.bits[lane];
            all.origins[lane] = chosen.origins[lane];
        }
        for (const int lane : EachLane{mark(2).lanes()}) {
            all.bits[lane] = mark(0).bits[lane] | mark(1).bits[lane] | (value(0, lane) ^ value(1, lane));
            all.origins[lane] |= kComputed;
        }
        return marks.set(results[0], warp, all.bits, all.origins);
    case Flow::combines:
        for (const int lane : EachLane{warp.lanes & all.lanes()}) {
            const auto may_be = [&](u32 flip) {
                const auto of = [&](size_t at) { return (value(at, lane) ^ flip) | mark(at).bits[lane]; };
                return std::array{of(0), of(1), of(2)};
            };
            all.bits[lane] = by_table(passage.detail != 0 ? passage.detail : value(3, lane), may_be(~0U), may_be(0));
        }
        return marks.set(results[0], warp, all.bits, all.origins, kComputed);
    case Flow::adds:
    case Flow::scales:
        for (const int lane : EachLane{warp.lanes & all.lanes()}) {
            const bool vanishes = passage.flow == Flow::scales && (is_zero(0, lane) || is_zero(1, lane));
            const u32 bits = vanishes ? mark(2).bits[lane] : all.bits[lane];
            all.bits[lane] = bits | -bits;
        }
        return marks.set(results[0], warp, all.bits, all.origins, kComputed);
    case Flow::widens:
        all.bits =
            per_lane<u32>([&](int lane) { return all.bits[lane] >> value(1, lane) % 32 << (32 - passage.detail); });
        return marks.spread(results, warp, all);
    default:
        return marks.spread(results, warp, all, passage.flow == Flow::tests ? 1 : ~0U);
    }
}

// The rows are two results, the mask and the sources. Lanes that meet may be at different instructions.
void pass_marks(const Program& program, Marks& marks, const Exchange& exchange) {
    const int warp = exchange.warp.number;
    Mark given;
    Mark control;
    std::string name;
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
        name = definitions()[operation.code].name;
    }
    const Lanes marked = given.lanes();
    for (const Group& group : exchange.met) {
        Mark result = control;
        for (const int lane : EachLane{group.threads[warp] & ~control.lanes()}) {
            const Lanes seen =
                exchange.members[lane] & (exchange.from != nullptr ? kLaneBit[(*exchange.from)[lane]] : marked);
            if (exchange.from != nullptr) {
                result.bits[lane] = seen != 0 ? given.bits[first_lane(seen)] : ~0U;
                result.origins[lane] = seen != 0 ? given.origins[first_lane(seen)] : origin_at(group.pc) | kAbsent;
            } else if (seen != 0) {
                result.bits[lane] = name == "vote.ballot" ? seen : name.starts_with("vote") ? 1 : ~0U;
                result.origins[lane] = given.origins[first_lane(seen)] | kComputed;
            }
        }
        const Words rows = program[group.pc].operations.back().rows;
        marks.set(rows[0], {warp, group.threads[warp]}, result.bits, result.origins);
        marks.spread(rows.subspan(1, 1), {warp, group.threads[warp]}, exchange.from != nullptr ? control : result, 1);
    }
}

} // namespace tlt
