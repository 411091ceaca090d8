"""What the card says of itself."""

from dataclasses import dataclass
from functools import cache

from tltoolkit.emulation.settings import settings
from tltoolkit.isa.archs import RESERVED_SHARED_BYTES, WARP_THREADS
from tltoolkit.isa.features import Feature


@dataclass(frozen=True)
class Properties:
    """With the names of `torch.cuda.get_device_properties`. Those with a default are the same on every card here."""

    name: str
    major: int
    minor: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    max_blocks_per_multi_processor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    shared_memory_per_block: int = 48 << 10
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 65536
    warp_size: int = WARP_THREADS
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    # These are nominal. They only keep a program's arithmetic from failing.
    total_memory: int = 16 << 30
    L2_cache_size: int = 32 << 20
    clock_rate: int = 1_000_000
    memory_clock_rate: int = 1_000_000
    memory_bus_width: int = 1024
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    uuid: str = "00000000-0000-0000-0000-000000000000"

    @property
    def gcnArchName(self) -> str:
        return self.name


@cache
def properties() -> Properties:
    arch = settings().arch
    major, minor = divmod(arch.sm, 10)
    return Properties(
        f"NVIDIA {arch.card.name} (tltoolkit emulate)",  # libraries look for the model in it
        major,
        minor,
        settings().multiprocessors,
        arch.card.resident_threads,
        arch.card.resident_blocks,
        arch.block_shared_bytes,
        arch.block_shared_bytes + RESERVED_SHARED_BYTES * arch.has(Feature.CP_ASYNC),
    )
