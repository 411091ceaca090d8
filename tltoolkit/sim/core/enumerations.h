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

// Operations that are committed in groups. A wait for `bulk` is for its reads, and one for `bulk_writes` for the rest.
enum class Queue : u8 { copy, bulk, wgmma, bulk_writes };
inline constexpr std::array kQueueNames{"copy", "bulk", "wgmma", "bulk_writes"};

// What a fence orders. `grids` is the wait for the launches before this one.
enum class Fence : u8 { memory, shared_proxy, global_proxy, mbarrier_init, tensor_map, grids };
inline constexpr std::array kFenceNames{"memory",        "shared_proxy", "global_proxy",
                                        "mbarrier_init", "tensor_map",   "grids"};

// The threads among which a strong access or a fence has its effect.
enum class Scope : u8 { block, cluster, gpu };

// Facts about an instruction, one bit each.
enum class Trait : u8 {
    strong,         // it does not race with others of its kind within its scope
    sets_flag,      // a strong store, or an atomic
    releases,       // an access, a fence or an arrival
    acquires,       // an access, a fence or a wait
    orders,         // it does one of those two, and is an access or a fence
    block_scope,    // with neither of these,
    cluster_scope,  // its scope is the card
    observes,       // a strong read whose result is used
    lockstep,       // a volatile load that no loop waits on
    polls,          // a loop may spin on it
    read_only,      // a load through the cache that is not kept coherent
    async_proxy,    // it reaches shared memory by the asynchronous proxy
    copy,           // a cp.async that is no bulk copy
    bulk_load,      // from global into shared memory
    bulk_store,     // out of shared memory
    mbarrier,       // it uses one
    relaxed_signal, // an arrival or a wait that orders no access
    awaits_grids,   // griddepcontrol.wait
    aligned,        // a whole warp must run this very instruction
    store,          // an `st` outside the frame
    move,           // it only copies registers
    watched,        // it is no wgmma, and touches a register that one uses
    widened,        // it may stand for an atomic on a part of its word, and so overhang an array
};
inline constexpr std::array kTraitNames{
    "strong",         "sets_flag",    "releases",  "acquires",    "orders", "block_scope", "cluster_scope", "observes",
    "lockstep",       "polls",        "read_only", "async_proxy", "copy",   "bulk_load",   "bulk_store",    "mbarrier",
    "relaxed_signal", "awaits_grids", "aligned",   "store",       "move",   "watched",     "widened"};

} // namespace tlt
