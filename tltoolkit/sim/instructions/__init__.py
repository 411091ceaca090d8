"""The families of instructions. Importing one enters it in the table."""

from tltoolkit.sim.instructions import (
    bits,
    calls,
    control,
    conversion,
    copies,
    floating,
    integer,
    loads,
    matrix,
    moves,
    spaces,
    synchronisation,
    tensor_copies,
    tiles,
    warp,
    warpgroup,
)

FAMILIES = (
    integer,
    bits,
    floating,
    conversion,
    moves,
    spaces,
    control,
    calls,
    loads,
    warp,
    synchronisation,
    copies,
    tensor_copies,
    tiles,
    matrix,
    warpgroup,
)
