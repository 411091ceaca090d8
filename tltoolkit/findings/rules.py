"""The one table of rules. The static checks and the CPU run both report under these, so they agree on severity."""

from enum import Enum, StrEnum


class Severity(StrEnum):
    ERROR = "error"
    """The fault is certain."""
    WARNING = "warning"
    """It is a fault if two addresses meet or a path is taken, and that could not be decided."""


class Rule(Enum):
    """`severity` is that of a certain finding; one with a doubt is always a warning.

    `fix` is the general remedy. A report may give a more exact one, such as the count that a wait needs.
    """

    PROXY_FENCE = (
        "No proxy fence parts an ordinary access from a wgmma or a bulk copy, or an edit of a tensor map from its use",
        "put fence.proxy.async after the write and before the barrier, or after the barrier in each issuing thread",
    )
    WGMMA_FENCE = (
        "A wgmma uses registers that other code has touched since the last wgmma.fence",
        "put wgmma.fence.sync.aligned after the last ordinary use of the registers and before the wgmma",
    )
    WGMMA_WAIT = (
        "An accumulator is read, or an operand overwritten, while its wgmma runs",
        "put wgmma.commit_group and wgmma.wait_group between the wgmma and that access",
    )
    ASYNC_WAIT = (
        "Shared memory is used before its copy is waited for, or by another thread with no barrier after the wait",
        "wait for the copy in the thread that issued it, and put a barrier between that and the other access",
    )
    ADDRESS_SPACE = (
        "An address is in another state space than the instruction needs",
        "keep the data in the space that the instruction names, and convert generic pointers by cvta.to",
    )
    DIVERGENT_BARRIER = (
        "Only some of a barrier's threads reach it",
        "move the barrier out of the branch, or give it its own number and the count of the threads that take part",
    )
    WARP_SYNC = (
        "Lanes of a warp exchange data through shared memory with no sync",
        "put __syncwarp() (bar.warp.sync) between them, with the mask of the lanes that take part",
    )
    BAD_MASK = (
        "A lane runs a warp operation whose mask omits it, waits for lanes that never come, or uses their values",
        "give each lane a mask that names exactly the lanes that run the instruction with it, itself included",
    )
    MISALIGNED = (
        "An address, row pitch or size is one that the instruction does not allow",
        "align the array, and make each offset and row pitch a multiple of the access's size",
    )
    OUT_OF_BOUNDS = (
        "An access lies outside its buffer, shared array or frame",
        "guard the access, or make the buffer (or the dynamic shared memory) large enough",
    )
    MBARRIER = (
        "An mbarrier has a wrong count, byte count or parity, is used before it is initialised, or never completes",
        "check the count given to mbarrier.init, the bytes given to expect_tx, and the parity that is waited for",
    )
    SHARED_RACE = (
        "Nothing orders two accesses to shared memory, of which one is a write",
        "put a barrier between them",
    )
    GLOBAL_RACE = (
        "Nothing orders two accesses to global memory, of which one is a write",
        "within a block, put a barrier between them; between blocks, use atomics, release and acquire, or two launches",
    )
    UNINITIALISED = (
        "A value from memory that nothing has written reaches global memory, an address or a branch",
        "write that memory first, zero-filling any padding, or select the value away; multiplying by zero keeps a NaN",
    )
    CLUSTER_LIFETIME = (
        "A block's shared memory is in use before the block is known to have started, or when it may have exited",
        "put a cluster barrier before the first use of a peer's shared memory, and another after the last",
    )
    UNDEFINED = (
        "An instruction is used in a way that the PTX ISA leaves undefined, and that no other rule covers",
        "keep to what the ISA requires of the instruction",
    )
    HANG = (
        "Threads spin on memory that no thread that can run will change, or wait for registers that none gives back",
        "check who is to write the value that the loop waits for, and that it gets that far",
    )
    ASSERTION = (
        "A device assert fails, or the kernel runs `trap`",
        "mend the input or the code that the kernel's own check objects to",
    )
    BANK_CONFLICT = (
        "An access to shared memory takes several times as many passes over the banks as it could",
        "pad each row by the width of one access, or swizzle the columns",
        Severity.WARNING,
    )
    UNCOALESCED = (
        "An access to global memory touches several times as many sectors as its bytes need",
        "let neighbouring lanes reach neighbouring addresses, or go through a tile in shared memory",
        Severity.WARNING,
    )
    EXPECT = (
        "No instruction matches an expected pattern",
        "`tltoolkit inspect` lists what the kernel uses instead",
    )
    FORBID = (
        "An instruction matches a forbidden pattern",
        "change the source or the options that give it, or narrow the pattern",
    )

    def __init__(self, summary: str, fix: str, severity: Severity = Severity.ERROR) -> None:
        self.summary, self.fix, self.severity = summary, fix, severity

    def __str__(self) -> str:
        """The name that users see, such as `proxy-fence`."""
        return self.name.lower().replace("_", "-")
