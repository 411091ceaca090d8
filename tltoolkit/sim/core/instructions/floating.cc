// Arithmetic on f32 and f64. The decoder widens f16 and bf16 to f32 first, and narrows the result.
#include <cfenv>
#include <numbers>

#include "../numbers.h"
#include "lanewise.h"

namespace tlt {
namespace {

// The operations that follow round this way, until the next of these.
void set_rounding(Cluster& /*cluster*/, const Operation& operation, ThreadSet& /*threads*/) {
    constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(modes.at(operation.number(0)));
}

// For operands so narrow that a double holds their product. Knuth's two-sum gives what the addition loses.
float fused_to_odd(float a, float b, float c) {
    const double product = double{a} * b;
    const double sum = product + c;
    const double shift = sum - product;
    return to_odd(sum, (product - (sum - shift)) + (c - shift));
}

// Softmax spends its time here, and the C library's exp2 does not vectorise. The series is good to 1e-16.
float power_of_two(float exponent) {
    constexpr double kRounder = 0x1.8p52 + 1023; // adding it leaves the biased whole part in the low bits
    const double limited = std::min(std::max(-200.0, double{exponent}), 200.0);
    const double shifted = limited + kRounder;
    const double x = (limited - (shifted - kRounder)) * std::numbers::ln2;
    double series = 1;
    for (int term = 12; term > 0; --term) {
        series = 1 + series * (x * (1.0 / term));
    }
    const auto result = static_cast<float>(series * std::bit_cast<double>(std::bit_cast<u64>(shifted) << 52));
    return std::isnan(exponent) ? as_float(kNanBits) : result;
}

template <typename T> void define_arithmetic(Definitions& all) {
    lanewise(all, "add", [](T a, T b) { return canonical(a + b); });
    lanewise(all, "sub", [](T a, T b) { return canonical(a - b); });
    lanewise(all, "mul", [](T a, T b) { return canonical(a * b); });
    lanewise(all, "div", [](T a, T b) { return canonical(a / b); });
    lanewise(all, "fma", [](T a, T b, T c) { return canonical(std::fma(a, b, c)); });
    lanewise(all, "sqrt", [](T a) { return canonical(std::sqrt(a)); });
    lanewise(all, "min", [](T a, T b) { return least(a, b); });
    lanewise(all, "max", [](T a, T b) { return greatest(a, b); });
    lanewise(all, "lt", [](T a, T b) { return a < b; });
    lanewise(all, "le", [](T a, T b) { return a <= b; });
    lanewise(all, "eq", [](T a, T b) { return a == b; });
    lanewise(all, "ne", [](T a, T b) -> bool { return (a < b) | (a > b); });
    lanewise(all, "nan", [](T a, T b) -> bool { return std::isnan(a) | std::isnan(b); });
}

} // namespace

void define_floating(Definitions& all) {
    all.push_back({"set_rounding", set_rounding});
    define_arithmetic<float>(all);
    define_arithmetic<double>(all);
    lanewise(all, "fma_to_odd", [](float a, float b, float c) { return fused_to_odd(a, b, c); });
    lanewise(all, "flush", [](float a) { return flushed(a); });
    lanewise(all, "flush_below", [](float a, float witness, float bound) {
        return as_float(bits(a) & (((std::abs(a) < bound) & (std::abs(witness) < bound)) ? kSignBit : ~0U));
    });
    lanewise(all, "relu", [](float a) { return a <= 0 ? 0.0F : canonical(a); });
    lanewise(all, "sat", [](float a) { return a > 0 ? std::min(a, 1.0F) : 0.0F; });
    lanewise(all, "sat", [](double a) { return a > 0 ? std::min(a, 1.0) : 0.0; });
    lanewise(all, "ex2", [](float a) { return power_of_two(a); });
    lanewise(all, "rsqrt", [](float a) { return canonical(static_cast<float>(1 / std::sqrt(double{a}))); });
    lanewise(all, "lg2", [](float a) { return canonical(static_cast<float>(std::log2(double{a}))); });
    lanewise(all, "sin", [](float a) { return canonical(static_cast<float>(std::sin(double{a}))); });
    lanewise(all, "cos", [](float a) { return canonical(static_cast<float>(std::cos(double{a}))); });
    lanewise(all, "tanh", [](float a) { return canonical(static_cast<float>(std::tanh(double{a}))); });
}

} // namespace tlt
