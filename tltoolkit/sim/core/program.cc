#include "program.h"

#include <stdexcept>

#include "instructions/families.h"

namespace tlt {

Words Cursor::take(size_t count) {
    if (count > rest_.size()) {
        throw std::logic_error("an operation has too few operands");
    }
    const Words taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
}

const Definitions& definitions() {
    static const Definitions all = [] {
        Definitions found;
        for (const auto define : kFamilies) {
            define(found);
        }
        return found;
    }();
    return all;
}

Program::Program(const tlt_launch& launch) {
    Cursor code(words_of(launch.code));
    const auto stretch = [&] {
        Cursor numbers(words_of(launch.numbers));
        numbers.take(code.next());
        return numbers.take(code.next());
    };
    while (!code.rest().empty()) {
        Instruction instruction{code.next(),      code.next<bool>(), code.next(), code.next(),
                                code.next<u32>(), stretch(),         {}};
        for (int count = code.next(); count > 0; --count) {
            const int number = code.next();
            const Definition& definition = definitions().at(number);
            const Words numbers = stretch();
            instruction.operations.push_back({definition.run, size(), number, code.next(), code.counted(), numbers});
            instruction.diverts |= definition.diverts;
        }
        traits_ |= instruction.traits;
        instructions_.push_back(std::move(instruction));
    }
}

} // namespace tlt
