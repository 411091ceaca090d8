// Integer arithmetic. The decoder extends 8-bit and 16-bit operands to 32 bits first.
#include "lanewise.h"

namespace tlt {
namespace {

__extension__ using s128 = __int128;
__extension__ using u128 = unsigned __int128;

template <typename T>
using Doubled = std::conditional_t<std::is_signed_v<T>, std::conditional_t<kRowsOf<T> == 2, s128, s64>,
                                   std::conditional_t<kRowsOf<T> == 2, u128, u64>>;

// The least number over -1 wraps round to itself. Zero is left to the caller.
template <typename T> T quotient(T a, T b) {
    const bool negates = std::is_signed_v<T> && b == static_cast<T>(-1);
    const T divisor = ((b == 0) | negates) ? 1 : b;
    // A double divides 32-bit integers exactly, and vector units have no integer division.
    const T result =
        kRowsOf<T> == 1 ? static_cast<T>(static_cast<double>(a) / static_cast<double>(divisor)) : a / divisor;
    return negates ? static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(a)) : result;
}

template <typename T> void define_ordered(Definitions& all) {
    using Unsigned = std::make_unsigned_t<T>;
    lanewise(all, "min", [](T a, T b) { return b < a ? b : a; });
    lanewise(all, "max", [](T a, T b) { return a < b ? b : a; });
    lanewise(all, "lt", [](T a, T b) { return a < b; });
    lanewise(all, "le", [](T a, T b) { return a <= b; });
    lanewise(all, "mul_hi", [](T a, T b) { return static_cast<T>(Doubled<T>{a} * b >> 8 * sizeof(T)); });
    // The hardware answers a division by zero with all ones.
    lanewise(all, "div", [](T a, T b) { return b == 0 ? static_cast<T>(-1) : quotient(a, b); });
    lanewise(all, "rem", [](T a, T b) {
        return b == 0 ? ~Unsigned{0} : static_cast<Unsigned>(a) - static_cast<Unsigned>(quotient(a, b)) * b;
    });
}

template <typename T> void define_wrapping(Definitions& all) {
    lanewise(all, "add", [](T a, T b) { return a + b; });
    lanewise(all, "sub", [](T a, T b) { return a - b; });
    lanewise(all, "mul", [](T a, T b) { return a * b; });
    lanewise(all, "mad", [](T a, T b, T c) { return a * b + c; });
    lanewise(all, "eq", [](T a, T b) { return a == b; });
    lanewise(all, "ne", [](T a, T b) { return a != b; });
}

template <typename A, typename B> void define_dot_product(Definitions& all) {
    lanewise(all, std::string("dp4a.") + name_of<A>(), [](B b, A a, u32 sum) {
        for (int shift = 0; shift < 32; shift += 8) {
            sum += (static_cast<A>(static_cast<u32>(a) << shift) >> 24) *
                   (static_cast<B>(static_cast<u32>(b) << shift) >> 24);
        }
        return sum;
    });
}

} // namespace

void define_integer(Definitions& all) {
    define_wrapping<u32>(all);
    define_wrapping<u64>(all);
    define_ordered<u32>(all);
    define_ordered<s32>(all);
    define_ordered<u64>(all);
    define_ordered<s64>(all);
    lanewise(all, "mul_wide", [](u32 a, u32 b) { return u64{a} * b; });
    lanewise(all, "mul_wide", [](s32 a, s32 b) { return s64{a} * b; });
    define_dot_product<u32, u32>(all);
    define_dot_product<u32, s32>(all);
    define_dot_product<s32, u32>(all);
    define_dot_product<s32, s32>(all);
}

} // namespace tlt
