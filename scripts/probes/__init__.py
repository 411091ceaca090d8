"""Tiny kernels that each run one instruction on raw registers or raw shared memory, and write out what it left.

They are written as PTX and know no fragment layout or swizzle, so they cannot share a mistake with `tltoolkit.isa`.
`programs` adds random sequences of instructions.
"""

from probes import copies, forms, maps, matrices, programs, scalars
from probes.probe import Probe

__all__ = ["FAMILIES", "Probe", "all_probes"]

FAMILIES = (scalars, forms, matrices, copies, maps)


def all_probes() -> list[Probe]:
    return [probe for family in (*FAMILIES, programs) for probe in family.probes()]
