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
        if (use != Use::write && (instruction.is(Trait::acquires) || instruction.is(Trait::polls))) {
            each_scope(access, instruction, [&](Scope scope) { read(access, instruction, scope); });
        }
        if (writes) {
            const Warp warp{access.warp, access.items};
            const Past own = instruction.is(Trait::releases) ? publish(warp) : 0;
            each_scope(access, instruction, [&](Scope scope) {
                write(access, instruction, scope, own != 0 ? own : knowledge_.fences.released(warp, scope));
            });
        }
    }

  private:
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

    // Null if nothing was ever released there, unless it is to be `made`.
    Past* flag(const Access& access, int item, Scope scope, bool is_made) {
        const u64 word = ((access.space == Space::global ? access.address : 0) + access.offsets[item]) & ~u64{3};
        if (scope == Scope::gpu) {
            Cells& flags = cluster_.launch.records->flags;
            return is_made || flags.has(word) ? flags.at(word, sizeof(u32)).data() : nullptr;
        }
        const std::tuple key(word, access.space,
                             scope == Scope::block ? cluster_.launch.block_of(access.warp * kWarp) : -1);
        if (is_made) {
            return &nearby_[key];
        }
        const auto found = nearby_.find(key);
        return found == nearby_.end() ? nullptr : &found->second;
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
        for (const int item : EachLane{access.items}) {
            const Past* past = flag(access, item, scope, false);
            all = history_.join(all, past != nullptr ? *past : 0);
        }
        if (all == 0) {
            return;
        }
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
        for (const int item : EachLane{access.items}) {
            if (Past* past = flag(access, item, scope, released != 0)) {
                const bool keeps =
                    access.request.use == Use::update
                        ? !has_them_all
                        : !instruction.is(Trait::releases) && history_.is_release_by(*past, clocks_.life, access.warp);
                *past = history_.join(keeps ? *past : 0, released);
            }
        }
    }

    Cluster& cluster_;
    Knowledge& knowledge_;
    Clocks& clocks_;
    History& history_;
    std::array<bool, kScopes.size()> is_named_{};
    std::map<std::tuple<u64, Space, int>, Past> nearby_; // by word, and by block or -1 for the cluster
};

} // namespace

std::unique_ptr<Observer> watch_flags(Cluster& cluster, Knowledge& knowledge) {
    return std::make_unique<Flags>(cluster, knowledge);
}

} // namespace tlt
