"""The page on speed: the ladder of techniques, the benchmarks and the time to evidence, from their records."""

import html
import json
import re
from functools import partial
from itertools import groupby
from statistics import geometric_mean

from tltoolkit.gemm import Shape
from tltoolkit.kernels.hopper.cost_model import CONSTANTS_FILE
from tltoolkit.site import markup
from tltoolkit.site.gpu_records import GpuRecords, Record, provenance

SUITE_SHAPES = ("1024", "2048", "4096", "8192", "4096x14336x4096", "128x8192x8192")
SUITE_TYPES = ("f16", "bf16")
_LABEL_WIDTH, _UNIT_WIDTH, _ROW_HEIGHT = 265, 340, 24
_LONG_VECTOR = re.compile(r"\{(%\w+),(?:\s*%\w+,){4,}\s*(%\w+)\}")


def _ladders(records: GpuRecords) -> tuple[Record, list[list[Record]]]:
    header, entries = records.lines("ladder.jsonl")
    return header, [list(rungs) for _, rungs in groupby(entries, lambda each: each["shape"])]


def _plot(rungs: list[Record]) -> str:
    height, cublas = (len(rungs) + 1) * _ROW_HEIGHT, _LABEL_WIDTH + _UNIT_WIDTH
    parts = [
        f'<line x1="{cublas}" x2="{cublas}" y1="{_ROW_HEIGHT - 4}" y2="{height}"/>',
        f'<text x="{cublas}" y="14" text-anchor="middle">cuBLAS</text>',
    ]
    for row, rung in enumerate(rungs, 1):
        top, length = row * _ROW_HEIGHT, round(rung["ratio"] * _UNIT_WIDTH)
        parts += [
            f'<text x="{_LABEL_WIDTH - 8}" y="{top + 14}" text-anchor="end">{html.escape(rung["title"])}</text>',
            f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{length}" height="{_ROW_HEIGHT - 5}"/>',
            f'<text x="{_LABEL_WIDTH + length + 6}" y="{top + 14}">{rung["ratio"]:.3f}</text>',
        ]
    width = _LABEL_WIDTH + round(max(1, *(rung["ratio"] for rung in rungs)) * _UNIT_WIDTH) + 50
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img"'
    return f'<div class="ladder">{opening} aria-label="Each rung\'s ratio to cuBLAS">{"".join(parts)}</svg></div>'


def _rung(rung: Record, below: Record | None) -> str:
    """What it measured, and which options and instructions the rung below did not have."""
    options, opcodes = (below["options"], below["ptx"]) if below else ({}, {})
    changed = [markup.code(f"{key}={value!r}") for key, value in rung["options"].items() if options.get(key) != value]
    added = [_LONG_VECTOR.sub(r"{\1, ..., \2}", line) for opcode, line in rung["ptx"].items() if opcode not in opcodes]
    speed = f"{rung['microseconds']:.1f} microseconds, {rung['tflops']:.0f} TFLOP/s"
    before = f", from {below['ratio']:.3f}x" if below else ""
    return markup.paragraphs(
        f"**{rung['ratio']:.3f}x** cuBLAS at {rung['shape']}{before}: {speed}.",
        f"Options: {', '.join(changed)}." if changed else "",
        markup.fence("\n".join(added), "nvptx") if added else "It needs no new kind of instruction.",
    )


def ladder_plot(records: GpuRecords) -> str:
    header, (main, *_) = _ladders(records)
    return markup.paragraphs(_plot(main), provenance(header))


def rung_sections(records: GpuRecords) -> dict[str, str]:
    """By the rung's title."""
    return {
        rung["title"]: _rung(rung, below)
        for ladder in _ladders(records)[1]
        for below, rung in zip([None, *ladder], ladder, strict=False)
    }


def _in_suite(record: Record) -> bool:
    spec = record["spec"]
    has_types = spec["dtype"] == spec["out_dtype"] and spec["dtype"] in SUITE_TYPES
    return spec["path"] == "wgmma" and has_types and Shape(*spec["shape"]) in map(Shape.parse, SUITE_SHAPES)


def _table(results: list[Record]) -> str:
    rows = [
        (spec["path"], f"{spec['dtype']} to {spec['out_dtype']}", Shape(*spec["shape"]), *figures)
        for each in sorted(results, key=lambda each: [each["spec"][key] for key in ("path", "dtype", "shape")])
        for spec, figures in [(each["spec"], (each["microseconds"], round(each["tflops"]), f"{each['ratio']:.2f}"))]
    ]
    return markup.table(("Path", "Types", "Shape", "Microseconds", "TFLOP/s", "Ratio to cuBLAS"), rows)


def suite_table(records: GpuRecords) -> str:
    results = list(filter(_in_suite, records.benchmarks()))
    ratios = [each["ratio"] for each in results]
    summary = f"The geometric mean is **{geometric_mean(ratios):.3f}**, and the least {min(ratios):.3f}."
    return markup.paragraphs(
        _table(results), f"{summary} {provenance(results[0])} cuBLAS {markup.text(results[0]['cublas'])}."
    )


def other_benchmarks_table(records: GpuRecords) -> str:
    return _table([each for each in records.benchmarks() if not _in_suite(each)])


def baseline_summary(records: GpuRecords) -> str:
    header, entries = records.lines("baseline.jsonl")
    ratios = [each["ratio"] for each in entries]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f} times as fast as `torch.matmul`"
    return f"On the suite the baseline is {spread}, {geometric_mean(ratios):.2f} in the mean. {provenance(header)}"


_LAYER_GROUPS = {
    ("plain", False): "Linear layers",
    ("gated", False): "`silu(x @ w.T + b) * u`, beside the bare product",
    ("scores", False): "Attention, Q times K",
    ("values", False): "Attention, scores times V",
    ("plain", True): "One build for any M",
    ("scores", True): "Attention for any length, Q times K",
    ("values", True): "Attention for any length, scores times V",
    ("q4", False): "4-bit weights, unpacked in the kernel",
    ("conv", False): "3x3 convolution, bias and ReLU",
}


def _spread(sides: list[Record]) -> str:
    ratios = [each["ratio"] for each in sides]
    least = f", least {min(ratios):.2f}" if len(ratios) > 1 else ""
    return f"**{geometric_mean(ratios):.2f}x** {sides[0]['against']}{least}"


def layers_summary(records: GpuRecords) -> str:
    header, entries = records.lines("layers.jsonl")
    rows = [
        (title, len(group), *(_spread([each[arch] for each in group]) for arch in ("sm_90", "sm_89")))
        for key, title in _LAYER_GROUPS.items()
        for group in [[each for each in entries if (each["kind"], each["symbolic"]) == key]]
    ]
    right = sum(each["status"] == "pass" for each in entries)
    return markup.paragraphs(
        markup.table(("Layer", "Shapes", "Built for sm_90", "Built for sm_89"), rows),
        f"Geometric means. {right} of {len(entries)} layers have the right values. {provenance(header)}",
    )


def layers_table(records: GpuRecords) -> str:
    rows = [
        (
            _LAYER_GROUPS[each["kind"], each["symbolic"]].partition(", beside")[0],
            "x".join(map(str, each["sizes"])),
            *(f"{each[arch]['microseconds']:.1f} ({each[arch]['ratio']:.2f}x)" for arch in ("sm_90", "sm_89")),
        )
        for each in records.lines("layers.jsonl")[1]
    ]
    return markup.table(("Layer", "Sizes", "Microseconds for sm_90", "For sm_89"), rows)


def cost_model_table(records: GpuRecords) -> str:
    fit = json.loads(CONSTANTS_FILE.read_bytes())
    rows = [
        (title, each["shapes"], each["timings"], *(f"{each[f'{kind}_slowdown'] - 1:.1%}" for kind in ("mean", "worst")))
        for title, each in (("In the fit", fit["fitted"]), ("Held out", fit["held_out"]))
    ]
    return markup.paragraphs(
        markup.table(("", "Shapes", "Timings", "The model's choice is slower than the best by", "At worst"), rows),
        provenance(records.lines("tiles.jsonl")[0]),
    )


def time_to_evidence_table(records: GpuRecords) -> str:
    header, entries = records.lines("time-to-evidence.jsonl")
    rows = [
        (
            markup.text(each["case"]),
            each.get("rounds", header["rounds"]),
            f"{each['seconds']:.2f}",
            f"{each['their_seconds']:.2f} ({markup.text(each['against'])})" if "ratio" in each else "",
            f"{each['ratio']:.2f}" if "ratio" in each else "",
            f"{each['limit']}{'' if 'ratio' in each else ' s'}: {'holds' if each['holds'] else 'missed'}",
        )
        for each in entries
    ]
    peers = " and ".join(f"{name} {version}" for name, version in header["peers"].items())
    return markup.paragraphs(
        markup.table(("Case", "Rounds", "Seconds", "Beside", "Ratio", "Target"), rows),
        markup.text(f"Medians on {header['machine']} on {header['date']}, with {peers}."),
    )


def parts(records: GpuRecords) -> markup.Parts:
    return {
        "ladder": records.section("ladder.jsonl", partial(ladder_plot, records)),
        **{f"rung {title}": partial(str, text) for title, text in rung_sections(records).items()},
        "suite": records.section("bench.json", partial(suite_table, records)),
        "other benchmarks": records.section("bench.json", partial(other_benchmarks_table, records)),
        "baseline": records.section("baseline.jsonl", partial(baseline_summary, records)),
        "layers": records.section("layers.jsonl", partial(layers_summary, records)),
        "each layer": records.section("layers.jsonl", partial(layers_table, records)),
        "cost model": records.section("tiles.jsonl", partial(cost_model_table, records)),
        "time to evidence": records.section("time-to-evidence.jsonl", partial(time_to_evidence_table, records)),
    }
