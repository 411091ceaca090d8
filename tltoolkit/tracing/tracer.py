"""Lower a user's function step by step, and keep what each step made."""

import difflib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit import ptx
from tltoolkit.compiler.build import NoKernelError, as_module, lower, target_for
from tltoolkit.compiler.demonstration import script
from tltoolkit.compiler.loading import ScriptError, load
from tltoolkit.compiler.models import fused, has_operators, with_default_schedules
from tltoolkit.errors import CompileError, InputError, UndecidedError
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.isa.spellings import multiplies_in
from tltoolkit.stages.tensorize_matmuls import TensorizeMatmuls
from tltoolkit.tir.compat.versions import require_tested_tvm
from tltoolkit.tir.recorder import PassRun, Recorder, is_part_of
from tltoolkit.tir.tensor_cores import multiplies
from tltoolkit.toolchain.nvdisasm import disassemble, read_sass
from tltoolkit.toolchain.nvrtc import compile_cuda
from tltoolkit.toolchain.ptxas import assemble
from tltoolkit.tracing.diagnosis import diagnose, mismatch_in
from tltoolkit.tracing.functions import REMOVED, confirmed, tabulate
from tltoolkit.tracing.record import Cause, Diagnosis, Failure, FunctionRow, Level, Listing, Pass, Reason, Trace
from tltoolkit.tracing.runner import Request
from tltoolkit.tracing.scheduling import Scheduling, watch_scheduling


class Tracer:
    """Takes one trace. `starting` hears of each step before it runs, with the trace so far."""

    def __init__(self, request: Request, starting: Callable[[Trace, str], None] = lambda _trace, _step: None):
        self._request, self._starting = request, starting
        self._trace = Trace(request.subject, request.target)
        self._step, self._clock = "", 0.0
        self._history: list[PassRun] = []
        self._last: tuple[Any, list[str], int] = (None, [], 0)

    def run(self, path: Path) -> Trace:
        """Raises InputError if the file yields nothing to trace."""
        require_tested_tvm()
        trace, lowering = self._trace, Recorder(self._add_pass, lambda name: self._start(name or Level.CUDA.maker))
        try:
            context = lowering.context(self._request.config)
        except Exception as error:
            problem = re.split(r"\.? candidates", str(error), flags=re.IGNORECASE)[0]
            raise InputError(f"TVM refuses --config: {problem}") from None
        mod, scheduling = self._load(path)
        trace.target = target_for(mod, trace.target)
        if not has_operators(mod):  # else legalising failed, and its matmuls are not yet TIR
            trace.diagnosis = diagnose(mod, trace.target, scheduling)
        trace.functions = tabulate(mod, trace.target, self._history)
        if not trace.failure:
            try:
                with context:
                    cuda = lower(mod, trace.target, self._request.pipeline).cuda
                self._compile(cuda, mod)
            except NoKernelError as error:
                trace.skipped[Level.CUDA] = str(error)
            except (CompileError, InputError) as error:
                if not self._step:  # nothing ran, so the request is at fault
                    raise
                trace.failure = Failure(self._step, str(error.__cause__ or error))
        self._conclude(had_multiplies=bool(multiplies(mod)))
        return trace

    def _start(self, step: str) -> None:
        self._starting(self._trace, step)
        self._step, self._clock = step, time.perf_counter()

    def _load(self, path: Path) -> tuple[tvm.IRModule, Scheduling]:
        """Run the file. If a pass or a tensorize in it throws, what that was given is the function to trace."""
        runs: list[PassRun] = []

        def started(name: str | None) -> None:
            if (mod := recorder.current_input) is not None:
                self._retrace(mod, runs)
            self._starting(self._trace, name or path.name)

        recorder = Recorder(runs.append, started)
        with watch_scheduling() as scheduling:
            try:
                with recorder.around_user_code(self._request.config):
                    subject = load(path, self._request.split()[1])
            except ScriptError as error:
                if scheduling.refusals and _comes_from(error, (refusal := scheduling.refusals[-1]).error):
                    mod, self._trace.failure = refusal.mod, Failure("Schedule.tensorize", mismatch_in(refusal))
                elif (thrown := recorder.thrown) and _comes_from(error, thrown.error):
                    mod, self._trace.failure = thrown.mod, Failure(thrown.name, str(error))
                else:
                    raise InputError(Failure(path.name, str(error)).summary) from None
            else:
                mod = self._as_compiled(subject, runs) if has_operators(subject) else _kernels_of(subject)
        self._retrace(mod, runs)
        return mod, scheduling

    def _as_compiled(self, mod: tvm.IRModule, runs: list[PassRun]) -> tvm.IRModule:
        """The kernels that `compile` makes of a Relax module, or the input of the step that threw.

        Each step is recorded as one pass. Inside them, TVM builds and runs other modules to fold constants.
        """
        arch, self._trace.as_compiled = str(parse_arch(self._request.target)), True
        steps: dict[str, Any] = {
            "tltoolkit.LegalizeAndFuse": lambda each: fused(each, arch),
            "tltoolkit.TensorizeMatmuls": TensorizeMatmuls(arch),
            "ApplyDefaultSchedule": lambda each: with_default_schedules(each, arch),
        }
        for name, step in steps.items():
            self._retrace(mod, runs)
            self._start(name)
            try:
                after = step(mod.clone())
            except Exception as error:  # TVM's checks surface as many built-in types
                self._trace.failure = Failure(name, str(error))
                return mod
            runs.append(PassRun(name, mod, after, self._elapsed()))
            mod = after
        return _kernels_of(mod)

    def _retrace(self, mod: tvm.IRModule, runs: list[PassRun]) -> None:
        """Make the trace that of the passes which led to `mod`. Those that it has already are kept."""
        history, trace = _leading_to(mod, runs), self._trace
        if not (self._history and self._history == history[: len(self._history)]):
            lines, count = self._read(history[0].before if history else mod)
            text = "\n".join(lines)
            marked = tuple(dict.fromkeys(number for number, _ in multiplies_in(text)))
            trace.listings[Level.TIR], trace.passes = Listing(Level.TIR, text, count, marked), []
        for run in history[len(trace.passes) :]:
            self._add_pass(run)
        self._history = history

    def _read(self, mod: tvm.IRModule) -> tuple[list[str], int]:
        """The lines of a module, and its multiplies. One pass's output is mostly the next one's input."""
        if (last := self._last[0]) is None or not (is_part_of(mod, last) and is_part_of(last, mod)):
            self._last = (mod, script(mod).split("\n"), len(multiplies(mod)))
        return self._last[1:]

    def _add_pass(self, run: PassRun) -> None:
        changed = run.changed
        old, old_count = self._read(run.before)
        new, new_count = self._read(run.after) if changed else (old, old_count)
        self._last = (run.after, new, new_count)
        self._trace.passes.append(Pass(run.name, changed, run.seconds, _diff(old, new), old_count, new_count))

    def _add_listing(self, level: Level, text: str, lines: list[int], seconds: float) -> None:
        self._trace.listings[level] = Listing(level, text, len(lines), tuple(dict.fromkeys(lines)), seconds)

    def _elapsed(self) -> float:
        return time.perf_counter() - self._clock

    def _compile(self, cuda: str, mod: tvm.IRModule) -> None:
        seconds, target = self._elapsed(), self._trace.target
        self._add_listing(Level.CUDA, cuda, [line for line, _ in multiplies_in(cuda)], seconds)

        self._start(Level.PTX.maker)
        text, seconds = compile_cuda(cuda, target), self._elapsed()
        parsed = ptx.parse(text)
        lines = [each.line for each in ptx.find(parsed, *(each.opcode for each in TensorPath))]
        self._add_listing(Level.PTX, text, lines, seconds)
        self._trace.functions = confirmed(self._trace.functions, mod, parsed)

        self._start(Level.SASS.maker)
        cubin, seconds = assemble(text, target).cubin, self._elapsed()
        try:
            sass = disassemble(cubin)
        except UndecidedError as error:
            self._trace.skipped[Level.SASS] = str(error)
        else:
            lines = [each.line for each in read_sass(sass) if each.mnemonic.endswith("MMA")]
            self._add_listing(Level.SASS, sass, lines, seconds)

    def _conclude(self, had_multiplies: bool) -> None:
        """The diagnosis was made before lowering. Correct it by what the steps did."""
        trace = self._trace
        if trace.vanish_in:
            trace.diagnosis = Diagnosis((Reason(Cause.REMOVED, _why_removed(trace, trace.vanish_in)),))
            trace.functions = [
                FunctionRow(each.name, reason=REMOVED) if each.instruction else each for each in trace.functions
            ]
        elif trace.appear_in and not had_multiplies:  # lowering made them, as it does of TIRx's tile primitives
            trace.diagnosis = Diagnosis()


def _comes_from(error: BaseException | None, cause: Exception) -> bool:
    return error is not None and (error is cause or _comes_from(error.__cause__ or error.__context__, cause))


def _kernels_of(subject: Any) -> tvm.IRModule:
    """Relax functions only call the kernels, so they are left out."""
    if isinstance(subject, tvm.IRModule):
        kernels = {name: func for name, func in subject.functions.items() if isinstance(func, tirx.PrimFunc)}
        if not kernels:
            raise InputError("the module holds no PrimFunc, and no Relax operator that computes anything")
        subject = tvm.IRModule(kernels, attrs=subject.attrs)
    return as_module(subject)


def _why_removed(trace: Trace, step: str) -> str:
    if step == Level.SASS.maker:
        listing = trace.listings[Level.PTX]
        opcode = next(each.opcode for each in ptx.parse(listing.text).instructions() if each.line == listing.lines[0])
        if ".m8n8k4." in opcode and ".f64" not in opcode:
            return f"{opcode} is Volta's shape, which ptxas emulates with ordinary multiply-adds on {trace.target}."
        return f"The PTX has {opcode}, but ptxas left no Tensor Core instruction. Check that its result is stored."
    if step == Level.PTX.maker:
        return "The CUDA has Tensor Core code, but NVRTC left none. Check that it is reached, and its result stored."
    return f"The IR has Tensor Core multiplies before {step} and none after it; its diff shows what took their place."


def _diff(old: list[str], new: list[str]) -> str:
    """Lines that only moved in or out are context, unless that is all that happened."""
    left, right = [line.strip() for line in old], [line.strip() for line in new]
    matcher = difflib.SequenceMatcher(None, *((old, new) if left == right else (left, right)))
    lines = []
    for group in matcher.get_grouped_opcodes(1) if old != new else ():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        lines.append(f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@")
        for tag, i, i_end, j, j_end in group:
            lines += [] if tag == "equal" else [f"-{line}" for line in old[i:i_end]]
            lines += [f"{' ' if tag == 'equal' else '+'}{line}" for line in new[j:j_end]]
    return "\n".join(lines)


def _holds(whole: tvm.IRModule, part: tvm.IRModule) -> bool:
    """Whether `part` has functions, and each is in `whole` under some name."""

    def same(one: Any, other: Any) -> bool:
        bare = (func.without_attr("global_symbol") for func in (one, other))
        return bool(one.same_as(other) or tvm_ffi.structural_equal(*bare))

    wanted, present = (list(mod.functions.values()) for mod in (part, whole))
    return bool(wanted) and all(any(same(one, other) for other in present) for one in wanted)


def _leading_to(mod: tvm.IRModule, runs: list[PassRun]) -> list[PassRun]:
    """Of the passes that the user's file ran, the chain that made `mod`."""
    chain: list[PassRun] = []
    for run in reversed(runs):
        if _holds(run.after, mod):
            chain.insert(0, run)
            mod = run.before
    return chain
