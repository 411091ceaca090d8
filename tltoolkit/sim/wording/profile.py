"""The core's counts of wavefronts and sectors as the rows of a profile, and as warnings."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from tltoolkit.findings import Rule, Site
from tltoolkit.findings.reports import Report
from tltoolkit.isa.memory_model import semantics_of
from tltoolkit.ptx.layout import space_of
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.instructions.loads import access_bytes
from tltoolkit.sim.profile import ProfileRow, added_up
from tltoolkit.sim.scene import Event, Scene, narrates

_SEVERAL = 4
"""An instruction is wasteful from this many times the least on."""
_TELLING_SHARE = 0.1
"""Waste goes unmentioned below this share of the launch's work, or of the worst waste of its kind."""
_GROSS, _TRIFLE = 8, 100
"""Below that many times the least, so does a waste of fewer wavefronts or sectors than this."""
_STEPS_A_CYCLE = 4
_VECTOR_BYTES = 16

_COUNTED = ("ld", "ldu", "st", "atom", "red", "ldmatrix", "stmatrix", "cp")
_WORDS = {
    "shared": (
        Rule.BANK_CONFLICT,
        "takes {count} wavefronts a request, and would take {least} with no bank conflict",
        "in CUDA, pad each row by the width of one access, or XOR the column with the row; in TileLang, swizzle the "
        "buffer with T.annotate_layout; Triton lays out shared memory itself, so try other block sizes or num_warps",
    ),
    "global": (
        Rule.UNCOALESCED,
        "touches {count} sectors a request, where its bytes would fit in {least}",
        "let neighbouring lanes reach neighbouring addresses, take what one lane needs as a vector, or go through a "
        "tile in shared memory; in Triton or TileLang, give the tile an axis whose stride is the constant 1",
    ),
}


@narrates
def counted(scene: Scene, event: Event) -> None:
    """What one cluster adds to one meter: for each instruction its requests, its count and the least possible."""
    rows = np.array(event.rows, np.int64).reshape(-1, 4)
    if event.meter not in scene.meters:
        scene.meters[event.meter] = np.zeros((len(scene.ops), 3), np.int64)
    scene.meters[event.meter][rows[:, 0]] += rows[:, 1:]


def conclude_profile(scene: Scene, steps: int) -> tuple[ProfileRow, ...]:
    """The rows of a launch that has ended. Its warnings go to the log."""
    if not scene.meters:
        return ()
    rows = list(_by_instruction(scene))
    unmodelled = int(scene.meters["unmodelled"][:, 1].sum()) if "unmodelled" in scene.meters else 0
    work = max(unmodelled + _work_of_tiles(scene) + sum(row.count for _, row in rows), steps / _STEPS_A_CYCLE)
    excuses, scene.log.place = _vector_lengths([op for op, _ in rows]), ""
    for space, (rule, _, _) in _WORDS.items():
        wasteful = [
            (op, row)
            for op, row in rows
            if row.space == space and row.count >= _SEVERAL * row.least * excuses.get(op, 1)
        ]
        for report in _warnings(wasteful, work):
            scene.log.add(rule, report)
    return added_up(row for _, row in rows)


def _by_instruction(scene: Scene) -> Iterator[tuple[Op, ProfileRow]]:
    linked, meters = scene.program.linked, scene.meters
    for pc in sorted({int(pc) for each in meters.values() for pc in np.flatnonzero(each[:, 0])}):
        op, readings = scene.ops[pc], {name: each[pc].tolist() for name, each in meters.items() if each[pc, 0]}
        site = Site.of(op.instruction, linked.module, op.calls)
        place = linked.kernel.name, site.source, site.callers, site.line, op.instruction.opcode
        for space, numbers in _by_space(op, readings):
            yield op, ProfileRow(*place, space, *numbers)


def _by_space(op: Op, readings: Mapping[str, list[int]]) -> Iterator[tuple[str | None, Sequence[int]]]:
    if op.mnemonic == "mbarrier" or space_of(op) == "param":
        return
    if op.mnemonic not in _COUNTED or "unmodelled" in readings:
        yield None, ()
    if op.mnemonic in _COUNTED and "sectors" in readings:
        yield "global", readings["sectors"]
    if op.mnemonic in _COUNTED and "wavefronts" in readings:
        is_bypassing, passes = op.mnemonic == "cp" and "cg" in op.has, 2 if "cas" in op.has else 1
        requests, count, least = readings["bypassing" if is_bypassing else "merged" if _counts(op) else "wavefronts"]
        yield "shared", (requests, passes * count, passes * least)


def _counts(op: Op) -> bool:
    """Whether it adds 1. ptxas has an instruction for that, which adds up the lanes at each address."""
    return op.mnemonic in ("atom", "red") and "add" in op.has and op.operands[-1] == 1 and op.opcode.endswith("32")


def _work_of_tiles(scene: Scene) -> int:
    """The executor's own layout of a wmma fragment says nothing about conflicts, but it moves the right bytes."""
    tiles = [pc for pc, op in enumerate(scene.ops) if op.mnemonic == "wmma"]
    return sum(int(each[tiles, 2].sum()) for each in scene.meters.values())


def _vector_lengths(ops: Sequence[Op]) -> dict[Op, int]:
    """For each `ld.shared` and `st.shared`, how many of it and its neighbours in memory ptxas may merge into one.

    Lanes that each read four floats in a row conflict four ways in the PTX, and not at all once they are merged.
    """
    runs: dict[Hashable, list[tuple[Op, int]]] = {}
    for op in ops:
        is_plain = op.mnemonic in ("ld", "st") and not semantics_of(op.opcode).is_strong
        if is_plain and space_of(op) == "shared" and (address := op.address()):
            runs.setdefault((op.mnemonic, access_bytes(op), str(address.base)), []).append((op, address.offset))
    lengths = {}
    for run in runs.values():
        offsets, size = {offset for _, offset in run}, access_bytes(run[0][0])
        for op, offset in run:
            lengths[op] = max(
                length
                for length in (1, 2, 4, 8, 16)
                for start in range(offset, offset - length * size, -size)
                if length * size <= max(size, _VECTOR_BYTES)
                and offsets.issuperset(range(start, start + length * size, size))
            )
    return lengths


def _warnings(wasteful: Sequence[tuple[Op, ProfileRow]], work: float) -> Iterator[Report]:
    """One for each source line. With no `.loc`, instructions that look and fare alike are taken for one line."""
    lines: dict[Hashable, list[tuple[Op, ProfileRow]]] = {}
    for op, row in wasteful:
        lines.setdefault(row.source or (row.opcode, round(row.count / row.least)), []).append((op, row))
    wastes = [sum(row.count - row.least for _, row in line) for line in lines.values()]
    if sum(wastes) < _TELLING_SHARE * work:
        return
    for line, waste in zip(lines.values(), wastes, strict=True):
        op, worst = max(line, key=lambda each: each[1].count - each[1].least)
        if waste >= _TELLING_SHARE * max(wastes) and (waste >= _TRIFLE or worst.count >= _GROSS * worst.least):
            _, wording, fix = _WORDS[str(worst.space)]
            count, least = (f"{each / worst.requests:.3g}" for each in (worst.count, worst.least))
            others = f"with {len(line) - 1} more like it, " if line[1:] else ""
            message = f"{op.name} {wording.format(count=count, least=least)}; {others}that is {waste} too many in all"
            yield Report(op, None, message, fix)
