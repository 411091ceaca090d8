// Watch the registers that wgmma uses in the background. A copy of a register stands for the register.
//
// The decoder numbers those registers. An instruction's `wgmma_registers` are the ones that it reads, after their
// count, and then the ones that it writes. What a wgmma reads is A, and what it writes is its accumulator.
//
// PTX registers are virtual. Compilers compute the next A early and leave it to ptxas to find room for it, so a write
// to A counts only if the new value goes to a wgmma while the one that reads the old value still runs.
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
        operands_.assign(touches_.size(), {});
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
                } else if (!running.is_copied && (is_move ? reads.empty() : !is_read) && running.uses_any(writes)) {
                    report_overwritten(pc, running.pc, both.lowest(), false);
                }
                running.is_copied |= is_read && is_move;
                std::ranges::for_each(writes, [&](s32 each) { running.registers[each] = is_read && is_move; });
            }
        }
        note_rewrites(pc, threads);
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
        for (Running& running : running_) {
            running.is_fenced |= (running.threads & threads).any();
        }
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
            if (const ThreadSet both = running.threads & threads; both.any()) {
                if (running.uses_any(operand)) {
                    report_too_early(pc, running, both);
                }
                check_shape(pc, running, both);
            }
        }
        take_operand(pc, threads, operand);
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

    // The last wgmma of a warp that took a register as A, and what has written the register since.
    struct Operand {
        int pc = 0;
        Time time = 0;
        int rewritten_at = -1;
    };

    struct Running {
        int pc;
        Time time;
        ThreadSet threads;
        std::vector<u8> registers; // whether each holds its accumulator
        bool is_copied = false;    // so its result may live on in other registers than its own
        bool is_fenced = false;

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

    // A move counts if it passes on what was computed since the last fence.
    void note_rewrites(int pc, const ThreadSet& threads) {
        const auto [reads, writes] = registers_of(pc);
        const bool is_move = launch_.program[pc].is(Trait::move);
        for (const Warp warp : threads) {
            if (!is_move || (!reads.empty() && touch_of(reads[0], warp.number).lanes != 0)) {
                for (const s32 each : writes) {
                    operands_[warp.number * registers_ + each].rewritten_at = pc;
                }
            }
        }
    }

    void take_operand(int pc, const ThreadSet& threads, Words numbers) {
        for (const Warp warp : threads) {
            const int thread = warp.number * kWarp;
            for (const s32 each : numbers) {
                Operand& last = operands_[warp.number * registers_ + each];
                if (last.rewritten_at >= 0 && clocks_.own(Kind::wgmma, thread) < last.time) {
                    report_overwritten(last.rewritten_at, last.pc, thread, true);
                }
                last = {pc, cluster_.now};
            }
        }
    }

    // Only wgmmas of one shape follow each other on an accumulator without a fence.
    void check_shape(int pc, const Running& running, const ThreadSet& threads) {
        const Words accumulator = registers_of(pc).second;
        if (!running.is_fenced && accumulator.size() != registers_of(running.pc).second.size() &&
            running.uses_any(accumulator) && launch_.events.is_new("reshaped_wgmma", pc, running.pc)) {
            launch_.events.add("reshaped_wgmma", {{"pc", pc}, {"thread", threads.lowest()}, {"cause", running.pc}});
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

    void report_overwritten(int pc, int cause, int thread, bool is_operand) {
        if (launch_.events.is_new("overwritten_wgmma", pc, cause)) {
            launch_.events.add("overwritten_wgmma",
                               {{"pc", pc}, {"thread", thread}, {"cause", cause}, {"is_operand", is_operand}});
        }
    }

    Cluster& cluster_;
    Launch& launch_;
    Clocks& clocks_;
    size_t registers_ = 0;
    std::vector<Touch> touches_;
    std::vector<Operand> operands_;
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
