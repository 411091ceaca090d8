"""The ladder of techniques, from its record: the chart, the tables, and what each rung gained."""

from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

from markdown.extensions.toc import slugify

from tltoolkit.ptx.shortening import shortened
from tltoolkit.site import markup
from tltoolkit.site.figures.drawing import LINE, WIDTH, Box, Drawing, Tone, figure, text_width
from tltoolkit.site.gpu_records import GpuRecords, Record, provenance

_RECORD = "ladder.jsonl"
_WITHOUT = "Without"
"""The title of the baseline of a technique that was measured on a shape of its own."""
_BAR_HEIGHT, _GAP = 11, 6


class MeasuredRung(NamedTuple):
    record: Record
    below: Record | None
    """The same shape without the technique."""

    @property
    def title(self) -> str:
        return str(self.record["title"])

    @property
    def is_pipelined(self) -> bool:
        return "persistent" in self.record["options"]

    @property
    def link(self) -> str:
        """To the section that explains it."""
        page = "lessons/hopper.md" if self.is_pipelined else "speed.md"
        return f"[{markup.text(self.title)}](/{page}#{slugify(self.title, '-')})"

    @property
    def speed(self) -> str:
        return f"{self.record['microseconds']:.1f} microseconds, or {self.record['tflops']:.0f} TFLOP/s"


def rungs(records: GpuRecords) -> tuple[list[MeasuredRung], list[MeasuredRung]]:
    """Those of the main ladder, and the techniques that were each measured on a shape of their own."""
    main, *pairs = (list(group) for _, group in groupby(records.lines(_RECORD)[1], lambda each: each["shape"]))
    climbed = [MeasuredRung(main[0], None), *(MeasuredRung(upper, lower) for lower, upper in pairwise(main))]
    return climbed, [MeasuredRung(upper, lower) for lower, upper in pairs]


def chart(records: GpuRecords) -> str:
    """Each bar has its label above it, so that both can be as wide as a phone."""
    main, _ = rungs(records)
    drawing = Drawing("A bar for each rung, whose length is its speed as a fraction of cuBLAS's")
    cublas = (WIDTH - _GAP - text_width("0.000")) / max(1, *(each.record["ratio"] for each in main))
    drawing.text(cublas, LINE / 2, "cuBLAS", style="bold")
    for rung in main:
        top, ratio = drawing.bottom + _GAP, rung.record["ratio"]
        drawing.text(0, top + LINE / 2, rung.title, "start")
        tone = Tone.ORANGE if rung.is_pipelined else Tone.BLUE
        bar = drawing.rect(Box(0, top + LINE, ratio * cublas, _BAR_HEIGHT), f"{tone} solid")
        drawing.text(WIDTH, bar.centre_y, f"{ratio:.3f}", "end", "bold")
    drawing.line((cublas, LINE), (cublas, drawing.bottom), style="dashed")
    caption = (
        "Speed as a fraction of cuBLAS's. Each rung builds on the one above it. "
        "Blue rungs are the tensorized kernel, and orange ones the pipelined kernel."
    )
    return markup.paragraphs(figure(caption, drawing), provenance(records.lines(_RECORD)[0]))


def _changed_options(rung: MeasuredRung) -> str:
    before = rung.below["options"] if rung.below else {}
    changed = (f"{key}={value!r}" for key, value in rung.record["options"].items() if before.get(key) != value)
    return ", ".join(map(markup.code, changed))


def _ratios(rung: MeasuredRung) -> str:
    before = f", against {rung.below['ratio']:.3f}x for the rung before" if rung.below else ""
    return f"**{rung.record['ratio']:.3f}x** cuBLAS{before}"


def section(rung: MeasuredRung) -> str:
    """What it measured, and which options and kinds of instruction the rung below did not have."""
    known = rung.below["ptx"] if rung.below else {}
    added = [shortened(line) for opcode, line in rung.record["ptx"].items() if opcode not in known]
    options = _changed_options(rung)
    return markup.paragraphs(
        f"{_ratios(rung)}. It takes {rung.speed}.",
        f"Options: {options}." if options else "",
        "The kinds of instruction that it adds:" if added else "It needs no new kind of instruction.",
        markup.fence("\n".join(added), "nvptx") if added else "",
    )


def _baseline(rung: MeasuredRung, below: Record) -> str:
    """Which kernel a rung of the pipelined kernel is compared with."""
    lower, options = MeasuredRung(below, None), below["options"]
    if not lower.is_pipelined:
        return "the tensorized kernel"
    if lower.title != _WITHOUT:
        return f"the kernel of the section before, {lower.link}"
    changed = [key for key, value in options.items() if rung.record["options"][key] != value]
    if len(changed) == 1:
        return f"the same kernel with the option {markup.code(changed[0])} off"
    split = f", and K split among a cluster of {options['splits']}" if options["splits"] > 1 else ""
    return f"the tuner's best choice without this technique, which has tiles of {options['m']}x{options['n']}{split}"


def gain(rung: MeasuredRung, card: str) -> str:
    """For the lesson that explains it."""
    subject = f"the {'pipelined' if rung.is_pipelined else 'tensorized'} kernel"
    sentences = [f"At {rung.record['shape']}, {subject} runs at **{rung.record['ratio']:.3f}x** the speed of cuBLAS."]
    if rung.below and rung.is_pipelined:
        sentences.append(f"Compare {rung.below['ratio']:.3f}x for {_baseline(rung, rung.below)}.")
    return markup.nested(
        f'!!! success "Measured on an {markup.text(card)}"', " ".join([*sentences, "[All measurements](/speed.md)."])
    )


def pipelined_table(records: GpuRecords) -> str:
    rows = [
        (each.link, f"**{each.record['ratio']:.3f}**", *_time_and_rate(each))
        for each in rungs(records)[0]
        if each.is_pipelined
    ]
    return markup.table(("Technique", "Ratio", "µs", "TFLOP/s"), rows)


def other_shapes_table(records: GpuRecords) -> str:
    rows = [
        (
            f"{each.link}<br>{each.record['shape']}",
            f"**{each.record['ratio']:.3f}**",
            f"{each.below['ratio']:.3f}",
            *_time_and_rate(each),
        )
        for each in rungs(records)[1]
        if each.below
    ]
    return markup.table(("Technique", "Ratio", "Without", "µs", "TFLOP/s"), rows)


def _time_and_rate(rung: MeasuredRung) -> tuple[str, str]:
    return f"{rung.record['microseconds']:.1f}", f"{rung.record['tflops']:.0f}"


def parts(records: GpuRecords) -> markup.Parts:
    card = records.lines(_RECORD)[0]["card"]["name"]
    main, others = rungs(records)
    return {
        "ladder": partial(chart, records),
        "pipelined rungs": partial(pipelined_table, records),
        "rungs for other shapes": partial(other_shapes_table, records),
        **{f"rung {each.title}": partial(section, each) for each in main if not each.is_pipelined},
        **{f"gain {each.title}": partial(gain, each, card) for each in (*main, *others)},
    }
