"""What a result folder records, in plain sentences. The runner's report and the site's pages both use them.

They are made from the recorded fields, not from recorded prose, so the folders of older releases read just as well.
"""

from collections.abc import Iterator
from typing import Any

from tltoolkit.evidence.record import Evidence
from tltoolkit.isa.instructions import TensorPath

CHECK_MEANINGS = {
    "build": "Does the kernel compile?",
    "instruction": "Does the PTX multiply with exactly the Tensor Core instruction that was planned, and no other?",
    "ldmatrix": "Does the PTX have ldmatrix, which loads operands from shared memory as mma.sync needs them?",
    "tma": "Does the PTX have bulk tensor copies, which Hopper's copy engine, TMA, carries out?",
    "proxy-fence": "Does the PTX have the fence that makes ordinary writes to shared memory visible to wgmma and TMA?",
    "registers": "Do the sums and the operands stay in registers, with no array in slow local memory?",
    "other-paths": "Is the PTX free of the other two families of Tensor Core instructions?",
    "sass": "Did ptxas turn the PTX into the expected Tensor Core machine instruction?",
    "hazards": "Do the static rules, which read the PTX without running it, find no fault such as a missing fence?",
    "sim": (
        "When the PTX runs on the CPU, does it give the same values as NumPy, with no race or other fault, "
        "in each order of its warps (schedule) that is tried?"
    ),
    "shared-memory": "Does a thread block's shared memory fit this architecture?",
    "spills": "Did everything fit in registers, so that ptxas moved nothing out to local memory?",
    "asynchrony": "Did ptxas leave wgmma asynchronous, rather than make each one wait for the one before?",
}
"""The question that each check asks. It passes if the answer is yes."""

_KINDS = {
    "tensorized": (
        "It is a tensorized kernel: it starts as plain loops, and a TVM schedule splits them into tiles and "
        "replaces the innermost tile with Tensor Core instructions."
    ),
    "pipelined": (
        "It is the pipelined Hopper kernel, which is written directly in TIRx rather than scheduled from plain loops: "
        "some threads fetch tiles with TMA while the others multiply."
    ),
}
_OPTIONS = {
    "swizzle": "In shared memory the tiles of A and B are swizzled, to avoid bank conflicts.",
    "through_registers": "Threads fetch the next step into registers while the current one is multiplied.",
    "serpentine": "Every second band of tiles, and every second pass along K, runs backwards, to reuse what is in L2.",
    "overlap": "A finished tile is stored while the next one is multiplied.",
    "transposed": "wgmma computes the transpose of each tile, with B as its first operand.",
    "starts_early": "The kernel may start while the one before it still runs, and waits for it before it reads memory.",
}
"""What each switch among the tiles means when it is on."""


def kind_in_words(evidence: Evidence) -> str:
    """Which kind of kernel it is. Only the wgmma path has a choice of kinds, so only there is a reason given."""
    kind, why = str(evidence.selection.get("kernel")), evidence.selection["why"]
    if kind not in _KINDS:
        return f"It is a {why}."
    reason = why.removeprefix(f"{kind} kernel: ").rstrip(".")
    return (
        f"{_KINDS[kind]} The reason for this choice: {reason}." if evidence.path == TensorPath.WGMMA else _KINDS[kind]
    )


def tiles_in_words(evidence: Evidence) -> str:
    """How the kernel divides its work."""
    tiles = evidence.selection["tiles"]
    try:
        sentences = list(_scheduled(tiles, evidence.path) if "block" in tiles else _pipelined(tiles))
    except (KeyError, TypeError, ValueError):
        return "Its tiles are recorded in a form that this release does not know; see evidence.json."
    return " ".join([*sentences, *(sentence for option, sentence in _OPTIONS.items() if tiles.get(option))])


def _scheduled(tiles: dict[str, Any], path: str) -> Iterator[str]:
    (m, n, k), (rows, columns) = tiles["block"], tiles["team"]
    team = "warpgroup" if path == TensorPath.WGMMA else "warp"
    yield f"Each thread block computes a tile of C of {m}x{n}, in steps of {k} along K."
    if (rows, columns) == (m, n):
        yield f"The block is one {team}, which keeps the whole tile in registers."
    else:
        yield f"Each {team} keeps a piece of {rows}x{columns} in registers."
    if tiles["stages"] > 1:
        yield f"Shared memory holds {tiles['stages']} steps at once, which cp.async fetches ahead."


def _pipelined(tiles: dict[str, Any]) -> Iterator[str]:
    yield f"Each thread block computes tiles of C of {tiles['m']}x{tiles['n']}."
    yield f"Shared memory holds {tiles['stages']} steps along K at once."
    down, across = tiles["cluster"]
    if down * across > 1:
        yield f"A cluster of {down}x{across} blocks fetches each operand tile that they share only once."
    if tiles["splits"] > 1:
        yield f"K is split among a cluster of {tiles['splits']} blocks, which add up their sums."
    elif tiles["persistent"]:
        yield "A block stays on its multiprocessor and takes tile after tile."
    if tiles["parts"] > 1:
        yield f"K is split into {tiles['parts']} parts, whose sums meet in a workspace in global memory."
    if tiles["raster_rows"] > 1:
        yield f"Tiles are taken in bands of {tiles['raster_rows']} rows, so that neighbours share their operands in L2."
    if tiles["streamed"]:
        yield f"L2 is told to evict {' and '.join(str(tiles['streamed']).upper())} first."
    yield f"C is stored {'through shared memory, by TMA' if tiles['tma_store'] else 'straight from registers'}."


def resources_in_words(evidence: Evidence) -> str:
    """Empty if the build stopped before ptxas had counted them."""
    used = evidence.resources
    if not {"registers", "shared_bytes"} <= used.keys():
        return ""
    spilled, stack = used.get("spill_store_bytes"), used.get("stack_bytes")
    return (
        f"The kernel uses {used['registers']} registers per thread and {used['shared_bytes']} bytes of shared memory "
        "per block, "
        + (f"and spills {spilled} bytes to local memory." if spilled else "and spills no register.")
        + (f" Each thread has a stack of {stack} bytes." if stack else "")
    )
