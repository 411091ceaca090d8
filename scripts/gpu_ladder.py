"""Turn the kernels' techniques on one at a time, time each rung beside cuBLAS, and write the record.

python scripts/gpu_ladder.py build DIR           on any machine; needs TVM
python scripts/gpu_ladder.py run DIR RECORD      on a Hopper host; needs CuPy
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gpu_common

from tltoolkit import ptx
from tltoolkit.evidence.folder import PTX, ResultFolder
from tltoolkit.gemm import Gemm, Shape
from tltoolkit.gpu.jobs import JobKind, run_on_gpu
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath, find_instructions
from tltoolkit.kernels.hopper.cost_model import estimated_cycles
from tltoolkit.kernels.hopper.tiles import HopperTiles, with_most_stages
from tltoolkit.kernels.hopper.tuner import candidates, choose_hopper_tiles
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.mre.building import build_case
from tltoolkit.mre.cases import Case
from tltoolkit.stages.selection import Plan, plan

ARCH = parse_arch("sm_90")
WMMA, MMA, WGMMA = TensorPath
TELLING = {"wmma", "mma", "wgmma", "ldmatrix", "stmatrix", "cp", "mbarrier", "setmaxnreg", "fence", "barrier", "mapa"}
TELLING |= {"createpolicy", "prefetch", "griddepcontrol"}
"""Mnemonics that show a technique, where arithmetic and plain loads show only the compiler's choices."""


@dataclass(frozen=True)
class Rung:
    title: str
    plan: Plan


def gemm_of(shape: str) -> Gemm:
    return Gemm.parse(shape, "f16", "f32", "f16")


def pipelined(gemm: Gemm, tiles: HopperTiles) -> Plan:
    (instruction,) = (each for each in find_instructions(WGMMA, gemm.dtype, gemm.acc) if each.n == tiles.width)
    return replace(plan(gemm, ARCH, WGMMA), instruction=instruction, tiles=tiles)


def main_ladder() -> Iterator[Rung]:
    gemm = gemm_of("4096")
    one_warp, mma = Tiles(Shape(16, 16, 16), (16, 16), 1), plan(gemm, ARCH, MMA)
    assert isinstance(mma.tiles, Tiles)
    yield Rung("One warp, one 16x16x16 WMMA", replace(plan(gemm, ARCH, WMMA), tiles=one_warp))
    yield Rung("mma.sync and ldmatrix", replace(mma, tiles=one_warp))
    yield Rung("Tiles of 128x128", replace(mma, tiles=replace(mma.tiles, stages=1, swizzle=False)))
    yield Rung("A cp.async pipeline", replace(mma, tiles=replace(mma.tiles, swizzle=False)))
    yield Rung("A swizzle", mma)
    yield Rung("wgmma", plan(gemm, ARCH, WGMMA, may_pipeline=False))

    tiles, chosen = (
        HopperTiles(128, 128, 0, persistent=False, tma_store=False, starts_early=True),
        choose_hopper_tiles(gemm),
    )
    for title, options in (
        ("TMA and a producer warp", ()),
        ("Tiles of 128x256", ("m", "n")),
        ("stmatrix and TMA stores", ("tma_store",)),
        ("Persistent blocks", ("persistent",)),
        ("Stores behind the next tile", ("overlap",)),
        ("Tile order", ("raster_rows", "serpentine")),
    ):
        tiles = with_most_stages(replace(tiles, **{name: getattr(chosen, name) for name in options}))
        yield Rung(title, pipelined(gemm, tiles))
    assert tiles == chosen, "the last rung must be the kernel that the tuner picks"


def side_ladders() -> Iterator[list[Rung]]:
    """Techniques that 4096 cubed has no use for: the tuner's best without one, then its choice."""
    for shape, title, lacks_it in (
        ("1536", "Tiles that fill the wave", lambda tiles: tiles.m.bit_count() == tiles.n.bit_count() == 1),
        ("777x4096x4096", "Transposed tiles", lambda tiles: not tiles.transposed),
        ("3000", "Multicast", lambda tiles: tiles.sharers == 1),
        ("128x1024x16384", "Split K", lambda tiles: tiles.splits == tiles.parts == 1),
        ("256x256x65536", "Split K through a workspace", lambda tiles: tiles.parts == 1),
    ):
        gemm = gemm_of(shape)
        without = min(filter(lacks_it, candidates(gemm)), key=partial(estimated_cycles, gemm))
        assert not lacks_it(choose_hopper_tiles(gemm)), f"the tuner does not use {title!r} at {shape}"
        yield [Rung("Without", pipelined(gemm, without)), Rung(title, plan(gemm, ARCH, WGMMA))]
    odd = plan(gemm_of("2047"), ARCH, WGMMA)
    assert isinstance(odd.tiles, Tiles)
    plain = replace(odd, tiles=replace(odd.tiles, through_registers=False))
    yield [Rung("Without", plain), Rung("Loads ahead in registers", odd)]
    switches: list[tuple[str, str, Any]] = [
        ("128x8192x8192", "Evict first", {"streamed": ""}),
        ("1024", "An early start", {"starts_early": False}),
    ]
    for shape, title, off in switches:
        gemm = gemm_of(shape)
        without = replace(choose_hopper_tiles(gemm), **off)
        yield [Rung("Without", pipelined(gemm, without)), Rung(title, plan(gemm, ARCH, WGMMA))]


def rungs(folder: Path) -> Iterator[tuple[Path, Rung]]:
    for number, ladder in enumerate([list(main_ladder()), *side_ladders()]):
        for height, rung in enumerate(ladder):
            yield folder / f"ladder{number}-rung{height}", rung


def build(folder: Path) -> bool:
    passed = True
    for path, rung in rungs(folder):
        built = build_case(Case(rung.plan.gemm, ARCH, rung.plan.path), rung.plan)
        ResultFolder.write(path, built.evidence, built.artifacts)
        print(built.evidence.status, rung.title, built.evidence.reason if built.evidence.failures else "")
        passed &= not built.evidence.failures
    return passed


def describe(rung: Rung) -> dict[str, Any]:
    return {"shape": str(rung.plan.gemm.shape), "title": rung.title, "options": asdict(rung.plan.tiles)}


def telling_lines(folder: ResultFolder) -> dict[str, str]:
    """For each opcode, its first line."""
    lines: dict[str, str] = {}
    for each in ptx.parse(folder.read(PTX).decode(), PTX).instructions():
        if each.mnemonic in TELLING or "::cluster" in each.opcode:
            lines.setdefault(each.opcode, each.text)
    return lines


def run(folder: Path, record_file: Path) -> bool:
    paths, ladder = zip(*rungs(folder), strict=True)
    folders = [ResultFolder.open(path) for path in paths]
    records, entries = run_on_gpu(JobKind.BENCH, folders), list[dict[str, Any]]()
    for rung, result, record in zip(ladder, folders, records, strict=True):
        print(record["status"], rung.plan.gemm.shape, rung.title, record["reason"])
        keys = "ptx_sha256", "status", "ratio", "microseconds", "tflops", "method"
        measured = {key: record.get(key) for key in keys}
        entries.append({**describe(rung), **measured, "ptx": telling_lines(result)})
    if passed := all(record["status"] == "pass" for record in records):
        gpu_common.write_lines(record_file, records[0]["card"], entries, f"cuBLAS {records[0]['cublas']}")
    return passed


if __name__ == "__main__":
    gpu_common.main(__doc__, build, run)
