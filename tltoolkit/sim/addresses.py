"""Where the state spaces lie. Global addresses are the host's own, or those of private copies.

The low 32 bits of an address tell its space even after a wrong conversion, so that the fault can be named.
"""

GENERIC = 0x8108 << 32
"""Added to a shared, local, param or const address to make it generic. No host maps memory there."""
GENERIC_SHARED = 2 << 28
"""Added to a shared address besides, so that a generic one is still known for that when it is cut to 32 bits."""
RANK_SHIFT = 24
"""Above this, a shared address holds the rank of its block in the cluster."""
WINDOWS = {"shared": 0, "local": 4 << 28, "param": 5 << 28, "const": 6 << 28, "code": 7 << 28, "global": 8 << 28}
PRIVATE_SHIFT = 36
"""The n-th private buffer starts at `n << PRIVATE_SHIFT | WINDOWS["global"]`, so no overrun lands in another."""


def generic_offset(space: str) -> int:
    """What makes an address in this space generic."""
    return {"global": 0, "code": 0, "shared": GENERIC + GENERIC_SHARED}.get(space, GENERIC)


def is_windowed(address: int) -> bool:
    """Whether it is the generic address of something that is not global."""
    return address >> 32 == GENERIC >> 32


def space_at(address: int) -> str:
    """The space of a generic address, or of one that claims to be in some space."""
    if address >> 32 and not is_windowed(address):
        return "global"
    return next(space for space, start in reversed(WINDOWS.items()) if address % 2**32 >= start)
