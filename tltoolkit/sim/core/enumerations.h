// The enumerations that operations take as numbers. The decoder looks each member up by its name.
#pragma once

#include <array>

#include "lanes.h"

namespace tlt {

// `shared` is the thread's own block, and `cluster` any block of the cluster.
enum class Space : u8 { generic, global, shared, cluster, local, param, constant };
inline constexpr std::array kSpaceNames{"generic", "global", "shared", "shared::cluster", "local", "param", "const"};

enum class Element : u8 { s4, u4, s8, u8, u16, s32, u32, s64, u64, b128, e4m3, e5m2, f16, bf16, tf32, f32, f64 };
inline constexpr std::array kElementNames{"s4",   "u4",   "s8",   "u8",  "u16",  "s32",  "u32", "s64", "u64",
                                          "b128", "e4m3", "e5m2", "f16", "bf16", "tf32", "f32", "f64"};

constexpr int bits_of(Element element) {
    constexpr std::array bits{4, 4, 8, 8, 16, 32, 32, 64, 64, 128, 8, 8, 16, 16, 32, 32, 64};
    return bits[static_cast<int>(element)];
}

// `rna` is to the nearest, with ties away from zero.
enum class Rounding : u8 { rn, rz, rm, rp, rna };
inline constexpr std::array kRoundingNames{"rn", "rz", "rm", "rp", "rna"};

// What an atomic or a bulk reduction does to memory.
enum class Update : u8 { none, add, min, max, bit_and, bit_or, bit_xor, inc, dec, exch, cas };
inline constexpr std::array kUpdateNames{"none", "add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"};

// What a barrier makes of its threads' votes.
enum class Tally : u8 { none, popc, all, any };
inline constexpr std::array kTallyNames{"none", "popc", "and", "or"};

// Operations that are committed in groups.
enum class Queue : u8 { copy, bulk, wgmma };
inline constexpr std::array kQueueNames{"copy", "bulk", "wgmma"};

// Facts about an instruction, one bit each.
enum class Trait : u8 {
    strong,      // it does not race with others of its kind
    orders,      // as a flag or a lock does
    polls,       // a loop may spin on it
    async_proxy, // it reaches shared memory by the asynchronous proxy
    copy,        // a cp.async that is no bulk copy
    mbarrier,    // it uses one
    aligned,     // a whole warp must run this very instruction
    store,       // an `st` outside the frame
    move,        // it only copies registers
    watched,     // it is no wgmma, and touches a register that one uses
};
inline constexpr std::array kTraitNames{"strong",   "orders",  "polls", "async_proxy", "copy",
                                        "mbarrier", "aligned", "store", "move",        "watched"};

} // namespace tlt
