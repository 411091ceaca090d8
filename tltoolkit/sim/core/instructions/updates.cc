#include "updates.h"

#include <stdexcept>

#include "../numbers.h"

namespace tlt {
namespace {

template <typename T> T updated_integer(Update update, T old, T operand) {
    using Unsigned = std::make_unsigned_t<T>;
    const auto plus = [&](Unsigned amount) { return static_cast<T>(static_cast<Unsigned>(old) + amount); };
    switch (update) {
    case Update::min:
        return std::min(old, operand);
    case Update::max:
        return std::max(old, operand);
    case Update::bit_and:
        return old & operand;
    case Update::bit_or:
        return old | operand;
    case Update::bit_xor:
        return old ^ operand;
    case Update::inc:
        return old >= operand ? 0 : plus(1);
    case Update::dec:
        return old == 0 || old > operand ? operand : plus(static_cast<Unsigned>(-1));
    default:
        return plus(operand);
    }
}

template <typename T> T updated_float(Update update, T old, T operand) {
    if (update == Update::min || update == Update::max) {
        return update == Update::min ? least(old, operand) : greatest(old, operand);
    }
    return canonical(old + operand);
}

template <typename T, typename Function>
void each_element(u8* memory, const u8* operand, size_t size, Function combine) {
    for (size_t at = 0; at + sizeof(T) <= size; at += sizeof(T)) {
        store_as(memory + at, static_cast<T>(combine(load_as<T>(memory + at), load_as<T>(operand + at))));
    }
}

} // namespace

void Reduction::apply(u8* memory, const u8* operand, size_t size, const u8* swapped) const {
    if (update == Update::none || update == Update::exch || update == Update::cas) {
        if (update != Update::cas || std::memcmp(memory, operand, size) == 0) {
            std::memcpy(memory, swapped != nullptr ? swapped : operand, size);
        }
        return;
    }
    const auto integers = [&]<typename T>(T /*type*/) {
        each_element<T>(memory, operand, size, [&](T a, T b) { return updated_integer(update, a, b); });
    };
    const auto halves = [&]<typename Half>(Half /*type*/) {
        each_element<u16>(memory, operand, size, [&](u16 a, u16 b) {
            return Half::narrow(updated_float(update, Half::widen(a), Half::widen(b)));
        });
    };
    switch (element) {
    case Element::u8:
        return integers(u8{});
    case Element::u16:
        return integers(u16{});
    case Element::s32:
        return integers(s32{});
    case Element::u32:
        return integers(u32{});
    case Element::s64:
        return integers(s64{});
    case Element::u64:
        return integers(u64{});
    case Element::f16:
        return halves(F16{});
    case Element::bf16:
        return halves(Bf16{});
    case Element::tf32:
    case Element::f32:
        return each_element<float>(memory, operand, size, [&](float a, float b) {
            return flushes ? flushed(updated_float(update, flushed(a), flushed(b))) : updated_float(update, a, b);
        });
    case Element::f64:
        return each_element<double>(memory, operand, size,
                                    [&](double a, double b) { return updated_float(update, a, b); });
    default:
        throw std::logic_error("a reduction has a type that the core cannot combine");
    }
}

} // namespace tlt
