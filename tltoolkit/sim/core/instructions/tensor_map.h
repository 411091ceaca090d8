// The driver's 128 bytes are opaque, so the executor has a layout of its own. `sim/tensor_maps.py` writes it.
#pragma once

#include "../enumerations.h"

namespace tlt {

constexpr int kMostDimensions = 5;
constexpr u32 kTensorMapBytes = 128;
constexpr u32 kTensorMapAlignment = 64;

// Innermost dimension first. The codes are those of `tensormap.replace`.
struct TensorMap {
    u64 address;
    std::array<u64, kMostDimensions - 1> strides; // in bytes
    std::array<u32, kMostDimensions> dims;
    std::array<u32, kMostDimensions> box; // for im2col: the channels of a pixel, and the pixels
    std::array<u32, kMostDimensions> steps;
    u8 highest_dimension;
    u8 type;
    u8 interleave;
    u8 swizzle;
    u8 fills_with_nan;
    u8 swizzle_atomicity;
    std::array<std::int16_t, kMostDimensions - 2> lower_corner;
    std::array<std::int16_t, kMostDimensions - 2> upper_corner;
    u8 is_im2col;
};
static_assert(sizeof(TensorMap) <= kTensorMapBytes);

struct MapType {
    Element element;
    bool flushes = false;
};

inline constexpr std::array<MapType, 13> kMapTypes{{
    {Element::u8},
    {Element::u16},
    {Element::u32},
    {Element::s32},
    {Element::u64},
    {Element::s64},
    {Element::f16},
    {Element::f32},
    {Element::f32, true},
    {Element::f64},
    {Element::bf16},
    {Element::tf32},
    {Element::tf32, true},
}};

} // namespace tlt
