// The 32 lanes of a warp. Loops over them have a fixed length and no branch, so that compilers vectorise them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace tlt {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

constexpr int kWarp = 32;
constexpr int kWarpgroupWarps = 4;

// One bit for each lane.
using Lanes = u32;
constexpr Lanes kAllLanes = ~Lanes{0};

template <typename T> using PerLane = std::array<T, kWarp>;

template <typename T, typename Function> [[gnu::always_inline]] constexpr PerLane<T> per_lane(Function value_of) {
    PerLane<T> values;
    for (int lane = 0; lane < kWarp; ++lane) {
        values[lane] = static_cast<T>(value_of(lane));
    }
    return values;
}

inline constexpr auto kLaneBit = per_lane<Lanes>([](int lane) { return Lanes{1} << lane; });

// The lanes whose word is all ones; the others must be zero. Compilers do not find these instructions by themselves.
inline Lanes lanes_in(const PerLane<u32>& masks) {
    Lanes lanes = 0;
#if defined(__AVX512DQ__)
    for (int first = 0; first < kWarp; first += 16) {
        lanes |= Lanes{_mm512_movepi32_mask(_mm512_loadu_si512(&masks[first]))} << first;
    }
#elif defined(__AVX2__)
    for (int first = 0; first < kWarp; first += 8) {
        lanes |= static_cast<Lanes>(_mm256_movemask_ps(_mm256_loadu_ps(reinterpret_cast<const float*>(&masks[first]))))
                 << first;
    }
#else
    for (int lane = 0; lane < kWarp; ++lane) {
        lanes |= kLaneBit[lane] & masks[lane];
    }
#endif
    return lanes;
}

template <typename Predicate> [[gnu::always_inline]] inline Lanes lanes_where(Predicate holds) {
    return lanes_in(per_lane<u32>([&](int lane) { return 0U - static_cast<u32>(holds(lane)); }));
}

inline int first_lane(Lanes lanes) { return std::countr_zero(lanes); }

inline Lanes first_lanes(int count) { return count >= kWarp ? kAllLanes : (Lanes{1} << count) - 1; }

// All ones if the lane is among `lanes`, else zero.
inline u32 mask_of(Lanes lanes, int lane) { return 0U - static_cast<u32>((lanes & kLaneBit[lane]) != 0); }

// Sets the words of `lanes`, and leaves the others.
[[gnu::always_inline]] inline void blend(u32* __restrict target, Lanes lanes, const PerLane<u32>& values) {
    if (lanes == kAllLanes) {
        std::memcpy(target, values.data(), sizeof values);
        return;
    }
    for (int lane = 0; lane < kWarp; ++lane) {
        target[lane] ^= (target[lane] ^ values[lane]) & mask_of(lanes, lane);
    }
}

// For `for (int lane : EachLane{lanes})`.
struct EachLane {
    Lanes rest;

    EachLane begin() const { return *this; }
    static EachLane end() { return {0}; }
    int operator*() const { return first_lane(rest); }
    void operator++() { rest &= rest - 1; }
    bool operator==(const EachLane&) const = default;
};

// Unlike `lanes_where`, it asks only about the lanes that are given.
template <typename Predicate> Lanes those_of(Lanes lanes, Predicate holds) {
    for (const int lane : EachLane{lanes}) {
        lanes &= holds(lane) ? kAllLanes : ~kLaneBit[lane];
    }
    return lanes;
}

} // namespace tlt
