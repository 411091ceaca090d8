"""The families of instructions. Importing one enters it in the table."""

from tltoolkit.sim.instructions import (
    bits,
    control,
    conversion,
    copies,
    floating,
    integer,
    loads,
    matrix,
    moves,
    synchronisation,
    tensor_copies,
    warp,
    warpgroup,
)

FAMILIES = (
    integer,
    bits,
    floating,
    conversion,
    moves,
    control,
    loads,
    warp,
    synchronisation,
    copies,
    tensor_copies,
    matrix,
    warpgroup,
)
