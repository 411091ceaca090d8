"""What the kernels of a cubin use, read from its disassembly. `wmma` and `mma.sync` look the same there."""

import re
from bisect import bisect
from collections import defaultdict

from tltoolkit.inspection.record import Category, KernelReport, KnownResources, Use, merge
from tltoolkit.inspection.scalar_products import sass_sums_products
from tltoolkit.toolchain.cubin import Cubin
from tltoolkit.toolchain.nvdisasm import SassInstruction, disassemble, read_sass

_MNEMONICS = (
    (r"[HIQDBO]MMA", Category.TENSOR_CORES, "mma.sync"),
    (r"[HIQB]GMMA", Category.TENSOR_CORES, "wgmma.mma_async"),
    (r"UTC\w+MMA", Category.TENSOR_CORES, None),
    (r"LDSM", Category.FRAGMENTS, "ldmatrix"),
    (r"STSM", Category.FRAGMENTS, "stmatrix"),
    (r"MOVM|LDTM|STTM", Category.FRAGMENTS, None),
    (r"LDGSTS", Category.ASYNC_COPIES, "cp.async"),
    (r"UTMA(LDG|STG|REDG)|UBLK(CP|RED)", Category.ASYNC_COPIES, "cp.async.bulk"),
    (r"(LD|ST|ATOM|RED)[GS]?", Category.LOADS_AND_STORES, None),
    (r"BAR|SYNCS|WARPSYNC|UCGABAR_\w+", Category.BARRIERS, None),
    (r"FENCE\.VIEW\.ASYNC", Category.FENCES, "fence.proxy.async"),
    (r"FENCE|MEMBAR|LDGDEPBAR|DEPBAR|WARPGROUP|UTMACMDFLUSH", Category.FENCES, None),
    (r"LDL|STL", Category.LOCAL, None),
)
_CLASSIFIER = re.compile("|".join(rf"(?P<row{i}>{row[0]})\b" for i, row in enumerate(_MNEMONICS)))
_SHAPE = re.compile(r"\.(?:(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+))\b")
_TYPE = re.compile(r"\.([FSU]\d+|BF16|TF32|E\dM\d)\b")
_BITS = re.compile(r"\.[US]?(8|16|64|128|256)\b")


def report_on_sass(cubin: Cubin) -> list[KernelReport]:
    """Raises UndecidedError, with the reason, if no nvdisasm here reads it."""
    listing = disassemble(cubin.data)
    lines = enumerate(listing.split("\n"), 1)
    starts = {
        number: match[1] for number, line in lines if (match := re.match(r"\s*\.section\s+\.text\.([^,\s]+)", line))
    }
    numbers, bodies = list(starts), defaultdict[str, list[SassInstruction]](list)
    for instruction in read_sass(listing):
        bodies[starts[numbers[bisect(numbers, instruction.line) - 1]]].append(instruction)
    # Older cubins mark the `a` of sm_90a only in their flags.
    named_target = re.search(r"\.target\s+(sm_\w+)", listing)
    target = named_target[1] if named_target and not cubin.suffix else cubin.target
    # Most callees lie inside their kernel's section. Under -G or -rdc they have their own.
    named = {
        owner: bodies.keys() & re.findall(r"[\w$]+", " ".join(each.text for each in body))
        for owner, body in bodies.items()
    }

    reports = []
    for line, kernel in starts.items():
        if built := cubin.kernels.get(kernel):
            reached = [kernel]
            for owner in reached:
                reached += sorted(named.get(owner, set()).difference(reached, cubin.kernels))
            uses = merge(use for owner in reached for each in bodies[owner] if (use := _describe(each)))
            resources = KnownResources(static_shared_bytes=built.shared_bytes, dynamic_shared_bytes=None)
            sums = sass_sums_products(each.text for owner in reached for each in bodies[owner])
            reports.append(KernelReport(kernel, True, target, True, line, tuple(reached[1:]), uses, resources, sums))
    return reports


def _describe(instruction: SassInstruction) -> Use | None:
    opcode, line = instruction.opcode, instruction.line
    if not (match := _CLASSIFIER.match(opcode)) or instruction.text.startswith("@!PT "):  # that never runs
        return None
    _, group, kind = _MNEMONICS[int(str(match.lastgroup).removeprefix("row"))]
    if group is Category.TENSOR_CORES and kind:
        sizes = _SHAPE.search(opcode)
        shape = "m{}n{}k{}".format(*filter(None, sizes.groups())) if sizes else None
        accumulator, inputs = _types(opcode)
        return Use(group, opcode, line, kind=kind, shape=shape, inputs=inputs, accumulator=accumulator)
    if group in (Category.LOADS_AND_STORES, Category.LOCAL) or kind == "cp.async":
        bits = _BITS.search(opcode)
        return Use(group, opcode, line, kind=kind, width_bytes=int(bits[1]) // 8 if bits else 4)
    return Use(group, opcode, line, kind=kind)


def _types(opcode: str) -> tuple[str | None, tuple[str, ...]]:
    """The accumulator and the operands. SASS leaves out what the mnemonic implies."""
    types = [each.lower() for each in _TYPE.findall(opcode)]
    implied = {"I": ["s32", *types], "B": ["s32", "b1"], "D": ["f64", "f64"], "H": [*types, "f16"][:2]}
    accumulator, *inputs = implied.get(opcode[0], types) or [""]
    return accumulator or None, tuple((inputs * 2)[:2])
