// A decoded kernel: for each PTX instruction, the flat operations that do its work.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "enumerations.h"
#include "interface.h"
#include "threads.h"

namespace tlt {

class Cluster;
struct Operation;

using Words = std::span<const s32>;

inline Words words_of(const tlt_words& words) { return {words.data, words.count}; }

// Takes words from the front.
class Cursor {
  public:
    explicit Cursor(Words words) : rest_(words) {}

    Words take(size_t count);
    template <typename T = s32> T next() { return static_cast<T>(take(1)[0]); }
    Words counted() { return take(next()); }
    Words rest() const { return rest_; }

  private:
    Words rest_;
};

// `threads` are those that run the operation. One that `diverts` leaves in it those that go on to the next.
using Handler = void (*)(Cluster& cluster, const Operation& operation, ThreadSet& threads);

struct Operation {
    Handler run;
    int pc;
    int code;
    int results; // of the rows
    Words rows;  // results first
    Words numbers;

    template <typename T = s32> T number(int index) const { return static_cast<T>(numbers[index]); }
};

struct Definition {
    std::string name;
    Handler run;
    bool diverts = false;
    int results = -1; // in rows, where these are fixed
    int sources = -1;
};

using Definitions = std::vector<Definition>;
constexpr bool kDiverts = true;

// Every operation. Its place here is its code.
const Definitions& definitions();

struct Instruction {
    s32 guard; // a row, or -1
    bool is_guard_negated;
    int rank; // its place in the order in which the scheduler prefers instructions
    int stop; // where its basic block ends
    u32 traits;
    Words wgmma_registers; // see `observers/accumulators.cc`
    std::vector<Operation> operations;
    bool diverts = false;

    bool is(Trait trait) const { return (traits >> static_cast<int>(trait) & 1) != 0; }
    Scope scope() const {
        const Scope wider = is(Trait::cluster_scope) ? Scope::cluster : Scope::gpu;
        return is(Trait::block_scope) ? Scope::block : wider;
    }
};

// In `code`, an instruction is its first five fields, a stretch of `numbers` and a count of operations. An operation is
// its code, a stretch of `numbers`, a count of results, and its rows after their count. A stretch is a start and a
// count.
class Program {
  public:
    explicit Program(const tlt_launch& launch);

    const Instruction& operator[](int pc) const { return instructions_[pc]; }
    int size() const { return static_cast<int>(instructions_.size()); }
    bool has(Trait trait) const { return (traits_ >> static_cast<int>(trait) & 1) != 0; }

  private:
    std::vector<Instruction> instructions_;
    u32 traits_ = 0;
};

} // namespace tlt
