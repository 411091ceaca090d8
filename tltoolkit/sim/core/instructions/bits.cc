// Logic, shifts and bit fields.
#include "lanewise.h"

namespace tlt {
namespace {

template <typename T> constexpr u32 kWidth = 8 * sizeof(T);

// PTX shifts every bit out when the amount is the width or more.
template <typename T> T shifted_left(T a, u32 amount) { return amount < kWidth<T> ? a << (amount % kWidth<T>) : 0; }

template <typename T> T shifted_right(T a, u32 amount) {
    const T most = a >> std::min(amount, kWidth<T> - 1);
    return std::is_signed_v<T> || amount < kWidth<T> ? most : 0;
}

template <typename T> T low_ones(u32 count) { return ~shifted_left(~T{0}, count); }

template <typename T> void define_shifts(Definitions& all) {
    using Signed = std::make_signed_t<T>;
    lanewise(all, "shl", [](T a, u32 amount) { return shifted_left(a, amount); });
    lanewise(all, "shr", [](T a, u32 amount) { return shifted_right(a, amount); });
    lanewise(all, "shr", [](Signed a, u32 amount) { return shifted_right(a, amount); });
    lanewise(all, "bfe", [](T a, u32 start, u32 length) { return shifted_right(a, start) & low_ones<T>(length); });
    lanewise(all, "bfe", [](Signed a, u32 start, u32 length) {
        const T sign =
            length == 0 ? 0
                        : 0 - (static_cast<T>(shifted_right(a, std::min(start, 64U) + std::min(length, 64U) - 1)) & 1);
        return (static_cast<T>(shifted_right(a, start)) & low_ones<T>(length)) | (sign & ~low_ones<T>(length));
    });
    lanewise(all, "bfi", [](T a, T b, u32 start, u32 length) {
        const T field = shifted_left(low_ones<T>(length), start);
        return (b & ~field) | (shifted_left(a, start) & field);
    });
    lanewise(all, "popc", [](T a) { return std::popcount(a); });
    lanewise(all, "clz", [](T a) { return std::countl_zero(a); });
}

u32 reversed(u32 a) {
    a = (a & 0x55555555) << 1 | (a >> 1 & 0x55555555);
    a = (a & 0x33333333) << 2 | (a >> 2 & 0x33333333);
    a = (a & 0x0F0F0F0F) << 4 | (a >> 4 & 0x0F0F0F0F);
    return __builtin_bswap32(a);
}

u32 looked_up(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int row = 0; row < 8; ++row) {
        const u32 matches = ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
        result |= matches & (0U - (table >> row & 1));
    }
    return result;
}

u32 permuted(u32 a, u32 b, u32 selector) {
    u32 result = 0;
    for (int at = 0; at < 4; ++at) {
        const u32 pick = selector >> 4 * at;
        const u32 byte = ((pick & 4) != 0 ? b : a) >> 8 * (pick & 3) & 0xFF;
        result |= ((pick & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * at;
    }
    return result;
}

// The place of the n-th set bit from `base`: upwards, or downwards if n is negative.
s32 nth_set(u32 mask, u32 base, s32 n) {
    if (n == 0) {
        return base < 32 && (mask >> base & 1) != 0 ? static_cast<s32>(base) : -1;
    }
    const s32 step = n > 0 ? 1 : -1;
    for (u32 place = base; place < 32; place += step) {
        n -= (mask >> place & 1) != 0 ? step : 0;
        if (n == 0) {
            return static_cast<s32>(place);
        }
    }
    return -1;
}

} // namespace

void define_bits(Definitions& all) {
    lanewise(all, "mov", [](u32 a) { return a; });
    lanewise(all, "select", [](u32 a, u32 b, u32 takes_a) { return takes_a != 0 ? a : b; });
    lanewise(all, "and", [](u32 a, u32 b) { return a & b; });
    lanewise(all, "or", [](u32 a, u32 b) { return a | b; });
    lanewise(all, "xor", [](u32 a, u32 b) { return a ^ b; });
    lanewise(all, "lop3", [](u32 a, u32 b, u32 c, u32 table) { return looked_up(a, b, c, table); });
    lanewise(all, "prmt", [](u32 a, u32 b, u32 selector) { return permuted(a, b, selector); });
    lanewise(all, "brev", [](u32 a) { return reversed(a); });
    lanewise(all, "fns", [](u32 mask, u32 base, s32 n) { return nth_set(mask, base, n); });
    define_shifts<u32>(all);
    define_shifts<u64>(all);
}

} // namespace tlt
