/* The executor's plain C interface. `sim/native.py` is its Python side.
 *
 * The core runs flat operations on rows. A row is one 32-bit word for each thread; a 64-bit register is two rows.
 * What it sees comes back as raw events in JSON, and the caller puts them into words.
 */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct tlt_words {
    const int32_t* data;
    uint64_t count;
};

/* `size` bytes at `host`, which a kernel reaches at `address`. */
struct tlt_region {
    uint64_t address;
    uint64_t size;
    uint8_t* host;
};

/* In the order of their addresses, and with no overlap. */
struct tlt_regions {
    const struct tlt_region* data;
    uint64_t count;
};

/* All that it points to must outlive the run. */
struct tlt_launch {
    /* The program. `program.h` gives the format of `code`, which refers to stretches of `numbers`. */
    struct tlt_words code;
    struct tlt_words numbers;
    struct tlt_words constants; /* 32 words each, the same in every warp */
    struct tlt_words presets;   /* one word for each thread of a cluster, the same in every cluster */
    struct tlt_words initial;   /* pairs of a row and what it holds when a cluster starts */
    struct tlt_words steering;  /* the rows that decide what a loop does next */
    uint64_t own_rows;

    /* Threads are numbered through the cluster, and each block is padded to `block_warps`. */
    uint64_t block_threads;
    uint64_t block_warps;
    uint64_t cluster_blocks;
    uint64_t clusters;
    uint64_t resident_clusters; /* how many the card holds at once */
    struct tlt_words samples;   /* if not empty, the number in the grid of each of the `clusters` */
    uint64_t max_steps;
    uint64_t max_work; /* if not zero, the run is cut short after this much, as `Launch::work` counts it */
    uint64_t schedule; /* the number of the order in which warps and clusters run: see `schedule.h` */
    uint64_t profiles; /* whether to count bank conflicts and sectors */

    struct tlt_regions readable;
    struct tlt_regions writable;
    struct tlt_regions unset;   /* for some of those, a bit for each bit that nothing has written yet */
    struct tlt_regions touched; /* for some of those, a byte for each 1024, which is set when they are reached */
    struct tlt_region parameters;
    struct tlt_region constant_memory;
    struct tlt_region frame;        /* of one thread; `host` is not used */
    struct tlt_words shared_arrays; /* pairs of a start and a stop */
    uint64_t block_shared_bytes;    /* a multiple of 1024 that covers the arrays */
    uint64_t smallest_access;       /* to shared memory, in bytes: a power of two up to 16 */
    uint64_t generic_base;          /* added to a local, param or const address to make it generic */
    uint64_t generic_shared_base;   /* added to a shared one */
    uint64_t rank_shift;            /* above this bit, a shared address holds the rank of its block */
    uint64_t can_undo;
    uint64_t warps_stay_whole; /* the compiler never lets the lanes of a warp drift apart */

    /* What instructions mean to reach, where the source says. `sim/bounds.py` gives the format. Both may be empty. */
    struct tlt_words bounds;
    struct tlt_words bound_numbers; /* for each instruction, its bound in global and in shared memory, or -1 */
};

struct tlt_run;

/* JSON: the operations with the rows that they take, and the members of each enumeration in their order. */
const char* tlt_describe(void);

/* How wide this processor's vectors are: 4 or 3 for those levels of x86-64, else 0. */
int tlt_vector_level(void);

/* Null if memory ran out. */
struct tlt_run* tlt_start(const struct tlt_launch* launch);

/* Runs for some tens of milliseconds, and returns JSON that is valid until the next call: `state` (running, finished or
 * stopped), `steps`, `work`, `clusters` that have finished, and the new `events`. If the core itself fails, `state` is
 * out_of_memory, or bug with a `what`. */
const char* tlt_advance(struct tlt_run* run);

/* Where the byte at a generic address lies for a thread of the cluster that ran last, or null. `room` gets how many
 * bytes from there may be used. */
uint8_t* tlt_locate(struct tlt_run* run, int thread, uint64_t address, uint64_t* room);

/* Puts global memory back as it was at the start. A second call undoes the first. Needs `can_undo`. */
void tlt_undo(struct tlt_run* run);

void tlt_free(struct tlt_run* run);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
