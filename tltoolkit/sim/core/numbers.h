// Floating-point formats, and rounding to them. Nothing here branches on a value, so loops over lanes vectorise.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "enumerations.h"

namespace tlt {

constexpr u32 kSignBit = 0x80000000;
constexpr u32 kInfinityBits = 0x7F800000;
constexpr u32 kNanBits = 0x7FFFFFFF; // the one NaN that the hardware makes

inline u32 bits(float value) { return std::bit_cast<u32>(value); }
inline float as_float(u32 word) { return std::bit_cast<float>(word); }

template <typename T> T load_as(const u8* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

template <typename T> void store_as(u8* bytes, T value) { std::memcpy(bytes, &value, sizeof value); }

inline float canonical(float value) { return std::isnan(value) ? as_float(kNanBits) : value; }
inline double canonical(double value) { return value; }

// Subnormal numbers as zero.
inline float flushed(float value) {
    return as_float(bits(value) & ((bits(value) & kInfinityBits) == 0 ? kSignBit : ~0U));
}

// PTX's min and max pass over a NaN, and take -0 to be less than +0.
template <typename T> T least(T a, T b) {
    const bool takes_b = (b < a) | std::isnan(a) | ((a == b) & (std::copysign(T{1}, b) < 0));
    return canonical(takes_b ? b : a);
}

template <typename T> T greatest(T a, T b) {
    const bool takes_b = (b > a) | std::isnan(a) | ((a == b) & (std::copysign(T{1}, a) < 0));
    return canonical(takes_b ? b : a);
}

// `value + error` as a float whose last bit is set if it is inexact, so that a second rounding gives what one would.
inline float to_odd(double value, double error = 0) {
    const auto near = static_cast<float>(value);
    const double lost = (value - near) + error;
    // All in doubles, since a loop that compares values of two widths does not vectorise.
    const double outward = std::copysign(1.0, value) * lost;
    const double step = (outward > 0 ? 1.0 : 0.0) - (outward < 0 ? 1.0 : 0.0);
    return as_float(bits(near) + (static_cast<u32>(static_cast<s32>(step)) & ((bits(near) & 1) - 1)));
}

// A format narrower than f32. Its bits lie at the low end of a word.
template <int kExponentBits, int kFractionBits, bool kHasInfinity = true> struct Format {
    static constexpr int kMagnitudeBits = kExponentBits + kFractionBits;
    static constexpr u32 kNan = (1U << kMagnitudeBits) - 1;
    static constexpr u32 kInfinity = kHasInfinity ? kNan >> kFractionBits << kFractionBits : kNan;

    static constexpr int kDroppedBits = 23 - kFractionBits;
    // The exponent field that f32 has for this format's least normal number.
    static constexpr int kLeastExponent = 129 - (1 << (kExponentBits - 1));

    static float widen(u32 word) {
        const u32 sign = word >> kMagnitudeBits << 31;
        const u32 magnitude = word & kNan;
        if constexpr (kLeastExponent == 1) {
            return as_float(sign | magnitude << kDroppedBits);
        }
        const u32 normal = (magnitude << kDroppedBits) + ((kLeastExponent - 1) << 23);
        const u32 subnormal = bits(as_float(normal + (1 << 23)) - as_float(kLeastExponent << 23));
        const u32 finite = magnitude >> kFractionBits == 0 ? subnormal : normal;
        return as_float(sign | (magnitude >= kInfinity ? kInfinityBits | magnitude << kDroppedBits : finite));
    }

    // With `saturates`, what would be infinite is the largest number.
    static u32 narrow(float value, Rounding rounding = Rounding::rn, bool saturates = false) {
        return narrow_by_number(value, static_cast<u32>(rounding), saturates ? 1 : 0);
    }

    static u32 narrow_by_number(float value, u32 rounding, u32 saturates) {
        const auto where = [](bool holds) { return 0U - static_cast<u32>(holds); };
        const auto is = [&](Rounding mode) { return where(rounding == static_cast<u32>(mode)); };
        const u32 sign = bits(value) >> 31;
        const u32 magnitude = bits(value) & ~kSignBit;
        const int exponent = std::max(static_cast<int>(magnitude >> 23), 1);
        const u32 significand = magnitude - ((exponent - 1) << 23);
        const auto shift = static_cast<u32>(std::min(kDroppedBits + std::max(kLeastExponent - exponent, 0), 25));
        const u32 unit = 1U << shift;

        const u32 goes_out = (is(Rounding::rm) & (0 - sign)) | (is(Rounding::rp) & (sign - 1));
        const u32 to_even = unit / 2 - 1 + (significand >> shift & 1);
        const u32 increment = (goes_out & (unit - 1)) | (is(Rounding::rna) & unit / 2) | (is(Rounding::rn) & to_even);

        const u32 rounded =
            (std::max(exponent - kLeastExponent, 0) << kFractionBits) + ((significand + increment) >> shift);
        const u32 stays_finite = where(saturates != 0) | (where(increment == 0) & where(magnitude < kInfinityBits));
        const u32 result = std::min(rounded, kInfinity + stays_finite) | sign << kMagnitudeBits;
        return result ^ ((result ^ kNan) & where(magnitude > kInfinityBits));
    }
};

using F16 = Format<5, 10>;
using Bf16 = Format<8, 7>;
using Tf32 = Format<8, 10>;
using E4m3 = Format<4, 3, false>;
using E5m2 = Format<5, 2>;

} // namespace tlt
