// Pass on what threads know through flags and locks, in shared and in global memory.
//
// For each scope, a flag holds the releases that a reader within that scope acquires. Lanes that release or acquire by
// one instruction count as one thread.
#include <map>

#include "detectors.h"

namespace tlt {
namespace {

class Flags : public Observer {
  public:
    Flags(Cluster& cluster, Knowledge& knowledge)
        : cluster_(cluster), knowledge_(knowledge), clocks_(knowledge.clocks), history_(clocks_.history) {
        const Program& program = cluster.launch.program;
        for (int pc = 0; pc < program.size(); ++pc) {
            if (program[pc].is(Trait::strong) || program[pc].is(Trait::orders)) {
                is_named_[static_cast<int>(program[pc].scope())] = true;
            }
        }
    }

    void started() override { nearby_.clear(); }
    bool watches(Space space) const override { return space == Space::shared || space == Space::global; }
    void reached(const Stretch& /*stretch*/) override { ++knowledge_.fences.accesses; }

    void accessed(const Access& access) override {
        const Instruction& instruction = cluster_.launch.program[access.request.pc];
        const Use use = access.request.use;
        // No reader can tell that an atomic has run if it changed nothing, as when it fails to take a lock.
        const bool writes = use == Use::write || (use == Use::update && access.changed != 0);
        const bool is_strong = instruction.is(Trait::strong) && access.request.unit == Unit::thread;
        knowledge_.fences.accesses += writes || !is_strong ? 1 : 0;
        if (!is_strong) {
            return;
        }
        const bool reads = use != Use::write && (instruction.is(Trait::acquires) || instruction.is(Trait::polls));
        if (reads) {
            each_scope(access, instruction, [&](Scope scope) { read(access, instruction, scope); });
        }
        if (!writes) {
            return;
        }
        const Warp warp{access.warp, access.items};
        const Past own = instruction.is(Trait::releases) ? publish(warp) : 0;
        each_scope(access, instruction, [&](Scope scope) {
            const Past released = own != 0 ? own : knowledge_.fences.released(warp, scope);
            write(access, instruction, scope, released);
            if (reads && released != 0 && has_turns(access)) {
                pass_on(access, instruction, scope, released);
            }
        });
    }

  private:
    // The space, the block or -1 for the cluster, and the first byte of a word or of a smaller flag.
    using Place = std::tuple<Space, int, u64>;

    // A narrower scope than the memory's own matters only in a program that names it.
    template <typename Visit> void each_scope(const Access& access, const Instruction& instruction, Visit visit) const {
        const Scope in_shared = cluster_.launch.blocks > 1 ? Scope::cluster : Scope::block;
        const Scope widest = access.space == Space::global ? Scope::gpu : in_shared;
        for (const Scope scope : kScopes) {
            if (scope <= std::min(widest, instruction.scope()) &&
                (scope == widest || is_named_[static_cast<int>(scope)])) {
                visit(scope);
            }
        }
    }

    // Whether some lanes take turns at one address, so that the later ones read what the earlier have written.
    static bool has_turns(const Access& access) {
        for (const int item : EachLane{access.is_dense ? 0 : access.items}) {
            const Lanes same = lanes_where([&](int other) { return access.offsets[other] == access.offsets[item]; });
            if ((same & access.items) != kLaneBit[item]) {
                return true;
            }
        }
        return false;
    }

    // Calls `visit` with what each part of the access's bytes holds. Unless they are to be `made`, it may skip empty
    // ones.
    template <typename Visit> void each_flag(const Access& access, Scope scope, bool are_made, Visit visit) {
        const u32 size = access.request.size;
        Cells& flags = cluster_.launch.records->flags;
        const int block = scope == Scope::block ? cluster_.launch.block_of(access.warp * kWarp) : -1;
        for (const int item : EachLane{access.items}) {
            const u64 start = (access.space == Space::global ? access.address : 0) + access.offsets[item];
            if (scope == Scope::gpu) {
                std::ranges::for_each(are_made || flags.has(start) ? flags.at(start, size) : std::span<Past>(), visit);
                continue;
            }
            for (u32 at = 0; are_made && at < size; at += sizeof(u32)) {
                nearby_.try_emplace({access.space, block, start + at});
            }
            const Place stop{access.space, block, start + size};
            for (auto each = nearby_.lower_bound({access.space, block, start});
                 each != nearby_.end() && each->first < stop; ++each) {
                visit(each->second);
            }
        }
    }

    Past publish(Warp warp) {
        Past all = 0;
        clocks_.each_view({cluster_.launch.warps, warp}, [&](u32 /*view*/, const ThreadSet& those) {
            all = history_.join(all, clocks_.publish(*those.begin()));
        });
        return all;
    }

    void read(const Access& access, const Instruction& instruction, Scope scope) {
        Past all = 0;
        each_flag(access, scope, false, [&](Past past) { all = history_.join(all, past); });
        if (all != 0) {
            pass_on(access, instruction, scope, all);
        }
    }

    void pass_on(const Access& access, const Instruction& instruction, Scope scope, Past all) {
        if (instruction.is(Trait::acquires)) {
            clocks_.learn({access.warp, access.items}, all);
        } else {
            knowledge_.fences.observe({access.warp, access.items}, scope, all);
        }
        if (instruction.is(Trait::observes) && access.changed != 0) {
            knowledge_.tickets = history_.join(knowledge_.tickets, all);
        }
    }

    // An atomic adds to the releases that are there. A store ends them, unless they are its warp's own.
    void write(const Access& access, const Instruction& instruction, Scope scope, Past released) {
        const bool has_them_all = instruction.is(Trait::acquires) && instruction.is(Trait::releases);
        each_flag(access, scope, released != 0, [&](Past& past) {
            const bool is_own =
                !instruction.is(Trait::releases) && history_.is_release_by(past, clocks_.life, access.warp);
            const bool keeps = access.request.use == Use::update ? !has_them_all : is_own;
            past = history_.join(keeps ? past : 0, released);
        });
    }

    Cluster& cluster_;
    Knowledge& knowledge_;
    Clocks& clocks_;
    History& history_;
    std::array<bool, kScopes.size()> is_named_{};
    std::map<Place, Past> nearby_;
};

} // namespace

std::unique_ptr<Observer> watch_flags(Cluster& cluster, Knowledge& knowledge) {
    return std::make_unique<Flags>(cluster, knowledge);
}

} // namespace tlt
