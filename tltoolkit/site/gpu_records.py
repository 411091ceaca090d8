"""The committed GPU records, as the site shows them."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tltoolkit.evidence.folder import PTX, ResultFolder
from tltoolkit.evidence.gpu_coverage import never_run
from tltoolkit.isa.archs import ARCHS, sm_of
from tltoolkit.site import markup

Record = dict[str, Any]


@dataclass(frozen=True)
class GpuRecords:
    folder: Path

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def section(self, name: str, render: Callable[[], str]) -> Callable[[], str]:
        return render if self.has(name) else lambda: f"Not measured: `gpu_records/{name}` does not exist."

    def lines(self, name: str) -> tuple[Record, list[Record]]:
        """The header and the entries of a JSON Lines record."""
        header, *entries = map(json.loads, (self.folder / name).read_text(encoding="utf-8").splitlines())
        return header, entries

    def benchmarks(self) -> list[Record]:
        results: list[Record] = json.loads((self.folder / "bench.json").read_text(encoding="utf-8"))["results"]
        return [each | {"name": Path(each["dir"]).name} for each in results]

    def by_kernel(self) -> dict[str, list[Record]]:
        """Every record under the name of its result folder, in the form of those that `run` files there."""
        header, entries = self.lines("matrix.jsonl") if self.has("matrix.jsonl") else ({}, [])
        benchmarks = self.benchmarks() if self.has("bench.json") else []
        grouped = defaultdict(list)
        for record in [*(_as_filed(header, each) for each in entries), *benchmarks]:
            grouped[record["name"]].append(record)
        return dict(grouped)

    def matrix_summary(self) -> str:
        header, entries = self.lines("matrix.jsonl")
        rows, later = [], Counter((each["card"], each["date"]) for each in entries if "card" in each)
        for arch in sorted({each["name"].partition("-")[0] for each in entries}, key=sm_of):
            own = [each for each in entries if each["name"].startswith(f"{arch}-")]
            memcheck = Counter(each["memcheck"] for each in own if each["memcheck"] != "not run")
            loaded = {"ptx": "PTX, by JIT", "cubin": "cubin"}[own[0]["loaded_as"]]
            right = sum(each["status"] == "pass" for each in own)
            rows.append((arch, loaded, f"{right} of {len(own)}", f"{memcheck['clean']} of {memcheck.total()}"))
        return markup.paragraphs(
            markup.table(("Built for", "Ran as", "Right", "Clean in memcheck"), rows),
            provenance(header),
            *(f"{count} of them ran on an {markup.text(card)} on {date}." for (card, date), count in later.items()),
            *map(markup.text, never_run(map(str, ARCHS))),
        )

    def passes_table(self) -> str:
        header, entries = self.lines("passes.jsonl")
        groups = {"reduction": "reductions", "cast": "16-wide casts"}
        counts = Counter(
            (
                groups.get(each["name"].partition("-")[0]) or f"`mre/{each['name'].partition('-')[2]}.py`",
                each["side"],
                markup.text(each["outcome"]),
                each["racecheck"],
            )
            for each in entries
        )
        rows = [(*key, count) for key, count in sorted(counts.items())]
        return markup.paragraphs(
            markup.table(("What", "Side", "Result", "racecheck", "Kernels"), rows), provenance(header)
        )

    def tensor_pipe_table(self) -> str:
        header, entries = self.lines("tensor-pipe.jsonl")
        rows = [
            (markup.code(metric), *(each["metrics"][metric] for each in entries)) for metric in entries[0]["metrics"]
        ]
        return markup.paragraphs(
            markup.table(("Counter", *(each["name"] for each in entries)), rows), provenance(header)
        )


def _as_filed(header: Record, entry: Record) -> Record:
    """An entry that was added later has the name of its own card."""
    return header | {"kind": "run"} | entry | ({"card": {"name": entry["card"]}} if "card" in entry else {})


def provenance(header: Record) -> str:
    tools = "".join(f" {markup.text(header[key])}." for key in ("tool",) if key in header)
    return f"Measured on an {markup.text(header['card']['name'])} on {header['date']}.{tools}"


def is_current(record: Record, folder: ResultFolder) -> bool:
    return bool(record["ptx_sha256"] == folder.evidence.hashes.get(PTX))
