"""What the site's generated parts are made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tltoolkit.site import evidence_pages, tvm_tables
from tltoolkit.site.checkout import Checkout
from tltoolkit.site.gpu_records import GpuRecords
from tltoolkit.site.rule_examples import CommandLine

CommandHelp = Sequence[tuple[str, str, Sequence[tuple[str, str]]]]
"""For each command: its name, its description, and each option with its help."""


@dataclass
class Material:
    """The slow members are built when a page first asks for them."""

    checkout: Checkout
    scratch: Path
    """An empty folder that lasts as long as the build."""
    local_evidence: Path
    """Where the user's own result folders are, if there are any."""
    commands: CommandHelp
    command_line: CommandLine
    tell: Callable[[str], None]
    """Reports progress."""

    @cached_property
    def records(self) -> GpuRecords:
        return GpuRecords(self.checkout.root / "gpu_records")

    @cached_property
    def catalogue(self) -> evidence_pages.Catalogue:
        self.tell("Building the evidence")
        return evidence_pages.build_catalogue(self.records, self.scratch, self.local_evidence, self.tell)

    @cached_property
    def survey(self) -> tvm_tables.Survey:
        self.tell("Asking TVM for its passes and intrinsics")
        return tvm_tables.Survey()
