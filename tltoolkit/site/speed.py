"""The page on speed: the benchmarks and the time to evidence, from their records.

In each table the ratio comes right after the name, since a phone shows only the first columns.
"""

import json
from functools import partial
from statistics import geometric_mean

from tltoolkit.gemm import Shape
from tltoolkit.kernels.hopper.cost_model import CONSTANTS_FILE
from tltoolkit.site import markup
from tltoolkit.site.gpu_records import GpuRecords, Record, provenance

SUITE_SHAPES = ("1024", "2048", "4096", "8192", "4096x14336x4096", "128x8192x8192")
SUITE_TYPES = ("f16", "bf16")


def _in_suite(record: Record) -> bool:
    spec = record["spec"]
    has_types = spec["dtype"] == spec["out_dtype"] and spec["dtype"] in SUITE_TYPES
    return spec["path"] == "wgmma" and has_types and Shape(*spec["shape"]) in map(Shape.parse, SUITE_SHAPES)


def _table(results: list[Record]) -> str:
    rows = [
        (
            Shape(*spec["shape"]),
            f"**{each['ratio']:.2f}**",
            f"{spec['dtype']}&nbsp;to&nbsp;{spec['out_dtype']}",
            spec["path"],
            each["microseconds"],
            round(each["tflops"]),
        )
        for each in sorted(results, key=lambda each: [each["spec"][key] for key in ("path", "dtype", "shape")])
        for spec in [each["spec"]]
    ]
    return markup.table(("Shape", "Ratio", "Types", "Path", "µs", "TFLOP/s"), rows)


def suite_table(records: GpuRecords) -> str:
    results = list(filter(_in_suite, records.benchmarks()))
    ratios = [each["ratio"] for each in results]
    summary = (
        f"The geometric mean of the ratios is **{geometric_mean(ratios):.3f}**, and the lowest is {min(ratios):.3f}."
    )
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


_LAYER_ARCHS = ("sm_90", "sm_89")
_LAYER_COLUMNS = tuple(f"Built for {arch}" for arch in _LAYER_ARCHS)
_LAYER_GROUPS = {
    ("plain", False): "Linear layers",
    ("gated", False): "Linear, with bias, SiLU and gate",
    ("scores", False): "Attention, Q times K",
    ("values", False): "Attention, scores times V",
    ("plain", True): "Linear, one build for any M",
    ("scores", True): "Attention for any length, Q times K",
    ("values", True): "Attention for any length, scores times V",
    ("q4", False): "4-bit weights, unpacked in the kernel",
    ("conv", False): "3x3 convolution, bias and ReLU",
}


def _spread(sides: list[Record]) -> str:
    ratios = [each["ratio"] for each in sides]
    least = f", lowest {min(ratios):.2f}" if len(ratios) > 1 else ""
    return f"**{geometric_mean(ratios):.2f}x** {sides[0]['against']}{least}"


def _layer_groups(entries: list[Record]) -> dict[str, list[Record]]:
    return {
        title: [each for each in entries if (each["kind"], each["symbolic"]) == key]
        for key, title in _LAYER_GROUPS.items()
    }


def layers_summary(records: GpuRecords) -> str:
    header, entries = records.lines("layers.jsonl")
    rows = [
        (title, *(_spread([each[arch] for each in group]) for arch in _LAYER_ARCHS), len(group))
        for title, group in _layer_groups(entries).items()
    ]
    right = sum(each["status"] == "pass" for each in entries)
    return markup.paragraphs(
        markup.table(("Layer", *_LAYER_COLUMNS, "Shapes"), rows),
        f"Each ratio is the geometric mean over the row's shapes. {right} of the {len(entries)} layers give the right "
        f"values. {provenance(header)}",
    )


def layers_tables(records: GpuRecords) -> str:
    def row(layer: Record) -> tuple[str, ...]:
        sides = (f"**{layer[arch]['ratio']:.2f}x**<br>{layer[arch]['microseconds']:.1f} µs" for arch in _LAYER_ARCHS)
        return "x".join(map(str, layer["sizes"])), *sides

    return markup.paragraphs(
        *(
            markup.nested(f'??? abstract "{title}"', markup.table(("Sizes", *_LAYER_COLUMNS), map(row, group)))
            for title, group in _layer_groups(records.lines("layers.jsonl")[1]).items()
        )
    )


def cost_model_table(records: GpuRecords) -> str:
    fit = json.loads(CONSTANTS_FILE.read_bytes())
    rows = [
        (title, *(f"{each[f'{kind}_slowdown'] - 1:.1%}" for kind in ("mean", "worst")), each["shapes"], each["timings"])
        for title, each in (("In the fit", fit["fitted"]), ("Held out", fit["held_out"]))
    ]
    return markup.paragraphs(
        markup.table(("", "Mean loss", "Worst loss", "Shapes", "Timings"), rows),
        provenance(records.lines("tiles.jsonl")[0]),
    )


def time_to_evidence_table(records: GpuRecords) -> str:
    header, entries = records.lines("time-to-evidence.jsonl")
    rows = [
        (
            markup.text(each["case"]),
            f"**{each['ratio']:.2f}** of {markup.text(each['against'])}" if "ratio" in each else "",
            f"{each['seconds']:.2f}",
            f"{each['their_seconds']:.2f}" if "ratio" in each else "",
            f"{each['limit']}{'' if 'ratio' in each else ' s'}: {'met' if each['holds'] else 'missed'}",
            each.get("rounds", header["rounds"]),
        )
        for each in entries
    ]
    peers = " and ".join(f"{name} {version}" for name, version in header["peers"].items())
    return markup.paragraphs(
        markup.table(("Case", "Ratio", "Our seconds", "Theirs", "Target", "Rounds"), rows),
        markup.text(f"Medians on {header['machine']} on {header['date']}, with {peers}."),
    )


def parts(records: GpuRecords) -> markup.Parts:
    return {
        "suite": records.section("bench.json", partial(suite_table, records)),
        "other benchmarks": records.section("bench.json", partial(other_benchmarks_table, records)),
        "baseline": records.section("baseline.jsonl", partial(baseline_summary, records)),
        "layers": records.section("layers.jsonl", partial(layers_summary, records)),
        "each layer": records.section("layers.jsonl", partial(layers_tables, records)),
        "cost model": records.section("tiles.jsonl", partial(cost_model_table, records)),
        "time to evidence": records.section("time-to-evidence.jsonl", partial(time_to_evidence_table, records)),
    }
