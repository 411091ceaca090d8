"""Tiny kernels that each run one instruction on raw registers or raw shared memory, and write out what it left.

They are written as PTX and know no fragment layout or swizzle, so they cannot share a mistake with `tltoolkit.isa`.
"""

from probes import copies, matrices, scalars
from probes.probe import Probe

__all__ = ["Probe", "all_probes"]


def all_probes() -> list[Probe]:
    return [*scalars.probes(), *matrices.probes(), *copies.probes()]
