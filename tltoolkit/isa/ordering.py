"""What a PTX instruction means for the ordering of shared memory."""

from enum import Enum, auto


class Effect(Enum):
    WRITE = auto()
    """An ordinary write, through the generic proxy."""
    ASYNC_ACCESS = auto()
    """A read or write through the asynchronous proxy: wgmma, bulk copies, TMA."""
    PROXY_FENCE = auto()
    COPY = auto()
    """A non-bulk cp.async: an ordinary write that lands at the wait that completes it."""
    COPY_COMMIT = auto()
    COPY_WAIT_GROUP = auto()
    COPY_WAIT_ALL = auto()
    COPY_SIGNAL = auto()
    """Makes an mbarrier wait for the thread's earlier copies."""
    BARRIER = auto()
    """Threads meet at this very statement."""
    SIGNAL = auto()
    """Publishes this thread's writes to threads that wait, wherever in the program they are."""
    AWAIT = auto()


def effects_of(opcode: str) -> tuple[Effect, ...]:
    """The effects of an opcode, in the order in which they happen. Writes that name another space have none."""
    mnemonic, *modifiers = opcode.split(".")
    parts = {modifier.partition("::")[0] for modifier in modifiers}
    elsewhere = "shared" not in parts and bool(parts & {"global", "local", "param"})
    match mnemonic:
        case "wgmma" if "mma_async" in parts:
            return (Effect.ASYNC_ACCESS,)
        case "cp" | "multimem" if "bulk" in parts:
            return (Effect.ASYNC_ACCESS,) if "shared" in parts else ()
        case "cp":
            return (next((effect for part, effect in _COPY_CONTROLS.items() if part in parts), Effect.COPY),)
        case "fence" if {"proxy", "async"} <= set(modifiers) and not elsewhere:
            return (Effect.PROXY_FENCE,)
        case "st" | "stmatrix" | "atom" | "red" if not elsewhere:
            return (Effect.WRITE,)
        case "wmma" if "store" in parts and not elsewhere:
            return (Effect.WRITE,)
        case "bar" | "barrier" if "warp" in parts:
            return (Effect.BARRIER,)
        case "bar" | "barrier" | "mbarrier" if parts & {"arrive", "arrive_drop"}:
            return (Effect.SIGNAL,)
        case "barrier" | "mbarrier" if parts & {"wait", "try_wait", "test_wait"}:
            return (Effect.AWAIT,)
        case "bar" | "barrier":
            return (Effect.SIGNAL, Effect.AWAIT)
    return ()


_COPY_CONTROLS = {
    "commit_group": Effect.COPY_COMMIT,
    "wait_group": Effect.COPY_WAIT_GROUP,
    "wait_all": Effect.COPY_WAIT_ALL,
    "mbarrier": Effect.COPY_SIGNAL,
}
