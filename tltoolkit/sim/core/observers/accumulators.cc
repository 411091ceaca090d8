// Watch the registers that wgmma uses in the background. A copy of a register stands for the register.
//
// The decoder numbers those registers. An instruction's `wgmma_registers` are the ones that it reads, after their
// count, and then the ones that it writes. What a wgmma reads is A, and what it writes is its accumulator.
#include "detectors.h"

namespace tlt {
namespace {

class Accumulators : public Observer {
  public:
    Accumulators(Cluster& cluster, Clocks& clocks)
        : cluster_(cluster), launch_(cluster.launch), clocks_(clocks), fenced_(cluster.nobody()),
          fresh_(cluster.nobody()) {
        for (int pc = 0; pc < launch_.program.size(); ++pc) {
            const auto [reads, writes] = registers_of(pc);
            for (const Words some : {reads, writes}) {
                std::ranges::for_each(some, [&](s32 each) { registers_ = std::max<size_t>(registers_, each + 1); });
            }
        }
    }

    void started() override {
        touches_.assign(registers_ * launch_.warps, {});
        touched_ = cluster_.nobody();
        running_.clear();
        fenced_.clear();
        fresh_.clear();
    }

    void runs(int pc, const ThreadSet& threads) override {
        const Instruction& instruction = launch_.program[pc];
        if (!instruction.is(Trait::watched)) {
            return;
        }
        const auto [reads, writes] = registers_of(pc);
        const bool is_move = instruction.is(Trait::move);
        for (Running& running : running_) {
            if (const ThreadSet both = running.threads & threads; both.any()) {
                const bool is_read = running.uses_any(reads);
                if (is_read && !is_move) {
                    report_too_early(pc, running, both);
                }
                std::ranges::for_each(writes, [&](s32 each) { running.registers[each] = is_read && is_move; });
            }
        }
        if (!is_move) {
            touch(reads, threads, pc);
            touch(writes, threads, pc);
        } else if (reads.empty()) {
            // Compilers zero the accumulator after the fence, and ptxas removes those moves.
            touch(writes, threads - fresh_, pc);
        }
        for (const s32 source : is_move ? reads : Words{}) {
            std::ranges::for_each(writes, [&](s32 target) { pass_on(source, target); });
        }
    }

    void fenced_wgmma(const ThreadSet& threads) override {
        fenced_ |= threads;
        fresh_ |= threads;
        for (const Warp warp : touched_& threads) {
            for (size_t each = 0; each < registers_; ++each) {
                touch_of(each, warp.number).lanes &= ~warp.lanes;
            }
        }
        touched_ -= threads;
    }

    void issued_wgmma(int pc, const ThreadSet& threads) override {
        const auto [operand, accumulator] = registers_of(pc);
        if (check_fence(pc, threads, accumulator) || check_fence(pc, threads, operand) ||
            check_first_fence(pc, threads)) {
            fenced_wgmma(threads);
        }
        for (const Running& running : running_) {
            if (const ThreadSet both = running.threads & threads; both.any() && running.uses_any(operand)) {
                report_too_early(pc, running, both);
            }
        }
        std::erase_if(running_, [&, same = accumulator](const Running& running) {
            return running.threads == threads && std::ranges::equal(registers_of(running.pc).second, same);
        });
        running_.push_back({pc, cluster_.now, threads, std::vector<u8>(registers_)});
        std::ranges::for_each(accumulator, [&](s32 each) { running_.back().registers[each] = 1; });
    }

    void committed(Queue queue, const ThreadSet& threads) override {
        if (queue == Queue::wgmma) {
            fresh_ -= threads;
        }
    }

    void waited(Queue queue, const ThreadSet& threads, int /*groups_left_open*/) override {
        if (queue != Queue::wgmma) {
            return;
        }
        for (Running& running : running_) {
            for (const Warp warp : threads) {
                const Time* done = &clocks_.own(Kind::wgmma, warp.number * kWarp);
                running.threads[warp.number] &= lanes_where([&](int lane) { return done[lane] < running.time; });
            }
        }
        std::erase_if(running_, [](const Running& running) { return !running.threads.any(); });
    }

  private:
    // The lanes of a warp that have touched a register since their last fence, and where the last did.
    struct Touch {
        Lanes lanes = 0;
        int pc = 0;
    };

    struct Running {
        int pc;
        Time time;
        ThreadSet threads;
        std::vector<u8> registers; // whether each holds its accumulator

        bool uses_any(Words some) const {
            return std::ranges::any_of(some, [&](s32 each) { return registers[each] != 0; });
        }
    };

    std::pair<Words, Words> registers_of(int pc) const {
        Cursor numbers(launch_.program[pc].wgmma_registers);
        const Words reads = numbers.rest().empty() ? Words{} : numbers.counted();
        return {reads, numbers.rest()};
    }

    Touch& touch_of(size_t number, int warp) { return touches_[warp * registers_ + number]; }

    void touch(Words numbers, const ThreadSet& threads, int pc) {
        for (const Warp warp : threads) {
            for (const s32 each : numbers) {
                Touch& touch = touch_of(each, warp.number);
                touch = {touch.lanes | warp.lanes, pc};
            }
        }
        touched_ |= threads;
    }

    void pass_on(s32 source, s32 target) {
        for (const Warp warp : touched_) {
            if (const Touch touch = touch_of(source, warp.number); touch.lanes != 0) {
                touch_of(target, warp.number) = {touch.lanes | touch_of(target, warp.number).lanes, touch.pc};
            }
        }
    }

    // These return whether a fence is missing.

    bool check_fence(int pc, const ThreadSet& threads, Words numbers) {
        const ThreadSet suspects = touched_ & threads;
        for (const s32 each : suspects.any() ? numbers : Words{}) {
            for (const Warp warp : suspects) {
                if (const Touch touch = touch_of(each, warp.number); (touch.lanes & warp.lanes) != 0) {
                    report_unfenced(pc, touch.pc, warp.number * kWarp + first_lane(touch.lanes & warp.lanes));
                    return true;
                }
            }
        }
        return false;
    }

    bool check_first_fence(int pc, const ThreadSet& threads) {
        const ThreadSet unfenced = threads - fenced_;
        if (unfenced.any()) {
            report_unfenced(pc, -1, unfenced.lowest());
        }
        return unfenced.any();
    }

    void report_unfenced(int pc, int cause, int thread) {
        if (launch_.events.is_new("unfenced_wgmma", pc, cause)) {
            launch_.events.add("unfenced_wgmma", {{"pc", pc}, {"thread", thread}, {"cause", cause}});
        }
    }

    void report_too_early(int pc, const Running& running, const ThreadSet& threads) {
        if (launch_.events.is_new("unfinished_wgmma", pc, running.pc)) {
            launch_.events.add("unfinished_wgmma", {{"pc", pc}, {"thread", threads.lowest()}, {"cause", running.pc}});
        }
    }

    Cluster& cluster_;
    Launch& launch_;
    Clocks& clocks_;
    size_t registers_ = 0;
    std::vector<Touch> touches_;
    std::vector<Running> running_;
    ThreadSet fenced_; // those that have ever fenced
    ThreadSet fresh_;  // and have not committed since
    ThreadSet touched_ = cluster_.nobody();
};

} // namespace

std::unique_ptr<Observer> watch_accumulators(Cluster& cluster, Clocks& clocks) {
    return std::make_unique<Accumulators>(cluster, clocks);
}

} // namespace tlt
