// The families of operations. `sim/instructions/` builds each PTX instruction out of them.
#pragma once

#include "../program.h"

namespace tlt {

void define_integer(Definitions& all);
void define_bits(Definitions& all);
void define_floating(Definitions& all);
void define_conversion(Definitions& all);
void define_control(Definitions& all);
void define_loads(Definitions& all);
void define_atomics(Definitions& all);
void define_warp(Definitions& all);
void define_synchronisation(Definitions& all);
void define_copies(Definitions& all);
void define_tensor_copies(Definitions& all);
void define_matrix(Definitions& all);
void define_warpgroup(Definitions& all);

inline constexpr std::array kFamilies{
    define_integer,       define_bits,    define_floating,  define_conversion,      define_control,
    define_loads,         define_atomics, define_warp,      define_synchronisation, define_copies,
    define_tensor_copies, define_matrix,  define_warpgroup,
};

} // namespace tlt
