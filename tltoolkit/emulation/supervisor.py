"""Start the program with the stand-in GPU under it, and gather what its processes record."""

import os
import pickle
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import tltoolkit
from tltoolkit.emulation import records, settings, startup
from tltoolkit.emulation.records import Launched, Note, ProgramFailure, Progress, Record
from tltoolkit.emulation.settings import Settings
from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.findings import Finding
from tltoolkit.findings.acceptance import Sorted
from tltoolkit.sim import native

_SECONDS_BETWEEN_LOOKS = 0.5
_SIGNALLED = 128


@dataclass
class Outcome:
    code: int = 0
    """The command's own, as a shell gives it."""
    launches: list[Launched] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    failures: list[ProgramFailure] = field(default_factory=list)

    def add(self, record: Record) -> None:
        if isinstance(record, Launched):
            self.launches.append(record)
        elif isinstance(record, ProgramFailure):
            self.failures.append(record)
        else:
            (self.notes if isinstance(record, Note) else self.refusals).append(record.text)

    def distinct_findings(self) -> list[Launched]:
        """The launches, each with only those findings that no earlier one has at the same lines."""
        seen: set[Hashable] = set()

        def is_new(finding: Finding) -> bool:
            places = frozenset(site.place for site in finding.sites)
            count = len(seen)
            seen.add((finding.rule, finding.severity, finding.kernel, places))
            return len(seen) > count

        distinct = []
        for launch in self.launches:
            file, findings, accepted = launch.found
            found = Sorted(file, list(filter(is_new, findings)), [each for each in accepted if is_new(each.finding)])
            if found.findings or found.accepted:
                distinct.append(replace(launch, found=found))
        return distinct

    @property
    def exit_code(self) -> int:
        statuses = {each.status for each in self.launches}
        if "fail" in statuses:
            return ToolkitError.exit_code
        is_undecided = "undecided" in statuses or bool(self.refusals)
        # A runner that we do not know records nothing, and ends with 1 after any exception.
        is_ours = all(each.is_ours for each in self.failures) and (bool(self.failures) or self.code == 1)
        if self.code and not (is_undecided and is_ours):
            return self.code
        return UndecidedError.exit_code if is_undecided or not self.launches else 0


def supervise(command: Sequence[str], chosen: Settings, show_progress: Callable[[str], None]) -> Outcome:
    """The command keeps our standard streams."""
    outcome, readers = Outcome(), dict[Path, records.Reader]()
    with tempfile.TemporaryDirectory(prefix="tltoolkit-", ignore_cleanup_errors=True) as folder:
        home = Path(folder)

        def look() -> None:
            for path in sorted(home.glob(f"*{records.SUFFIX}")):
                for record in readers.setdefault(path, records.Reader(path)).fresh():
                    show_progress(record.text) if isinstance(record, Progress) else outcome.add(record)

        _furnish(home, chosen)
        try:
            process = subprocess.Popen(command, env=_environment(home, chosen))
        except OSError as error:
            hint = f"; for a script, write: -- python {command[0]}" * command[0].endswith(".py")
            raise InputError(f"cannot run {command[0]}: {error.strerror}{hint}") from None
        with _passing_signals(process):
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_SECONDS_BETWEEN_LOOKS)
                look()
        look()
        if (home / "too-old").exists():
            outcome.notes.append(f"{(home / 'too-old').read_text()} and had no GPU; emulate needs 3.11 or later")
    outcome.code = process.returncode if process.returncode >= 0 else _SIGNALLED - process.returncode
    return outcome


def _furnish(home: Path, chosen: Settings) -> None:
    """Of our environment the program gets to see only our own two packages."""
    if set(str(home)) & set(": "):
        raise InputError(f"the loader cannot take {home.parent}, which has a space or a colon; set TMPDIR to another")
    native.library()
    core = native.usable_libraries()[0].parent
    (home / "tltoolkit").symlink_to(Path(tltoolkit.__file__).parent)
    (home / core.name).symlink_to(core)
    (home / "libcuda.so.1").symlink_to(core / "driver.so")
    shutil.copyfile(Path(__file__).with_name("sitecustomize.py"), home / "sitecustomize.py")
    (home / settings.FILE).write_bytes(pickle.dumps(chosen, 5))


def _environment(home: Path, chosen: Settings) -> dict[str, str]:
    def joined(name: str, value: object, separator: str = os.pathsep) -> str:
        return separator.join(filter(None, (os.environ.get(name), str(value))))

    ours = {
        # The stand-in driver hides any real one, and puts `home` at the front of each process's PYTHONPATH.
        "LD_PRELOAD": joined("LD_PRELOAD", home / "libcuda.so.1"),
        "CUDA_VISIBLE_DEVICES": "",
        records.LOG: str(home / f"program{records.SUFFIX}"),
        "PYTEST_PLUGINS": joined("PYTEST_PLUGINS", f"{__package__}.pytest_plugin", ","),
        "TRITON_CACHE_DIR": str(chosen.cache / "triton"),
        "TILELANG_CACHE_DIR": str(chosen.cache / "tilelang"),
        "TILELANG_AUTO_TUNING_DISABLE_CACHE": "1",
        "TILELANG_EMIT_LINE_DIRECTIVES": "2",
        "PYTORCH_JIT": "0",  # TorchScript's interpreter would see CPU tensors
        "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
    }
    return os.environ | ours | {startup.PASSED_ON: " ".join(ours)}


@contextmanager
def _passing_signals(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """The program decides how to end, and the summary still follows. A terminal sends Ctrl-C to both of us."""

    def pass_on(number: int, _frame: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():
            process.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    try:
        with Path("/dev/tty").open() as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
