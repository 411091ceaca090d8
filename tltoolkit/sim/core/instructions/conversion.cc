// Conversions between integers and floats. The type that a name ends in is the source's.
#include <limits>

#include "../numbers.h"
#include "lanewise.h"

namespace tlt {
namespace {

// Towards zero. What is out of range saturates, and NaN gives zero.
template <typename Integer, typename Float> Integer truncated(Float value) {
    using Limits = std::numeric_limits<Integer>;
    constexpr Float kPastLargest = static_cast<Float>(u64{1} << (Limits::digits - 1)) * 2;
    const Float in_range = value < kPastLargest ? std::max(value, static_cast<Float>(Limits::min())) : 0;
    return value >= kPastLargest ? Limits::max() : static_cast<Integer>(in_range);
}

// With few enough bits for a double, and the last of those set if any was dropped.
template <typename Integer> double to_odd_double(Integer value) {
    constexpr Integer kSpare = 0x7FF;
    const Integer jammed = (value & ~kSpare) | ((value & kSpare) != 0 ? kSpare + 1 : 0);
    const Integer top = value >> 53;
    return static_cast<double>(top == 0 || top == static_cast<Integer>(-1) ? value : jammed);
}

template <typename Integer, typename Float> void define_both_ways(Definitions& all) {
    lanewise(all, std::string("cvt.") + name_of<Integer>(), [](Float a) { return truncated<Integer>(a); });
    lanewise(all, std::string("cvt.") + name_of<Float>(), [](Integer a) { return static_cast<Float>(a); });
}

template <typename Float> void define_whole(Definitions& all) {
    lanewise(all, "rni", [](Float a) { return canonical(std::nearbyint(a)); });
    lanewise(all, "rzi", [](Float a) { return canonical(std::trunc(a)); });
    lanewise(all, "rmi", [](Float a) { return canonical(std::floor(a)); });
    lanewise(all, "rpi", [](Float a) { return canonical(std::ceil(a)); });
    define_both_ways<s32, Float>(all);
    define_both_ways<u32, Float>(all);
    define_both_ways<s64, Float>(all);
    define_both_ways<u64, Float>(all);
}

template <typename Narrow> void define_format(Definitions& all, const std::string& name) {
    lanewise(all, "widen." + name, [](u32 word, u32 start) { return Narrow::widen(word >> start % 32); });
    lanewise(all, "narrow." + name,
             [](float a, u32 rounding, u32 saturates) { return Narrow::narrow_by_number(a, rounding, saturates); });
}

} // namespace

void define_conversion(Definitions& all) {
    define_whole<float>(all);
    define_whole<double>(all);
    lanewise(all, "cvt.f64", [](float a) { return double{a}; });
    lanewise(all, "cvt.f32", [](double a) { return static_cast<float>(a); });
    lanewise(all, "to_odd", [](double a) { return to_odd(a); });
    lanewise(all, "to_odd", [](s64 a) { return to_odd(to_odd_double(a)); });
    lanewise(all, "to_odd", [](u64 a) { return to_odd(to_odd_double(a)); });
    define_format<F16>(all, "f16");
    define_format<Bf16>(all, "bf16");
    define_format<Tf32>(all, "tf32");
    define_format<E4m3>(all, "e4m3");
    define_format<E5m2>(all, "e5m2");
}

} // namespace tlt
