// The state spaces of one cluster: where an address leads, and whether an access may go there.
#pragma once

#include "access.h"
#include "launch.h"
#include "registers.h"

namespace tlt {

class Memory {
  public:
    // Bytes that are neighbours both for the kernel and on the host. A size of zero means that there are none.
    struct Window {
        Space space;
        u64 address;
        u64 size;
        u8* base;
        u32 offset; // of the first byte, from `base`
    };

    // The place of a single access.
    struct Place {
        Space space;
        u8* bytes;
        u32 offset; // in the cluster's shared memory, if it is there
    };

    explicit Memory(Launch& launch);
    void reset();

    // Fills in `access` with the first of `items` and all that lie beside it. Stops the run at a bad address.
    void locate(Access& access, const Addresses& addresses, Lanes items);
    Place locate(const Request& request, u64 address, int thread);

    // For the caller of the core: as much as a generic address is sure to lead to, up to a page. It may be nothing.
    std::span<u8> peek(u64 address, int thread);

    u8* shared() { return shared_.data(); }
    size_t local_bytes() const { return size_t{frame_pitch_} * launch_.threads; }

  private:
    Window window_at(Space space, u64 address, int thread, bool writes, bool is_widened = false);
    Window shared_window(u64 address, u64 shared_address, int block, bool is_own);
    Window fixed_window(Space space, u64 address);
    Place place_in(const Window& window, u64 address, u64 size, int thread);
    [[noreturn]] void refuse(const Request& request, u64 address, int thread, bool is_inside);

    static constexpr size_t kPageBytes = 1024;

    // Most instructions reach the same window for one warp after another.
    struct {
        Window window{};
        int pc = -1;
        Space space = Space::generic;
        int block = 0;
    } last_;

    Launch& launch_;
    u32 frame_pitch_;
    Paged<u8, kPageBytes> shared_;
    Paged<u8, kPageBytes> local_;
};

} // namespace tlt
