"""Build and check one case. This runs in a worker process, the only place where the runner loads TVM."""

from dataclasses import asdict, dataclass, replace

from tltoolkit import __version__, ptx
from tltoolkit.errors import CompileError, UndecidedError
from tltoolkit.evidence import folder
from tltoolkit.evidence.gpu_coverage import gpu_coverage
from tltoolkit.evidence.record import Check, Evidence, Verdict
from tltoolkit.files import json_text
from tltoolkit.isa.features import Feature
from tltoolkit.mre import simulation
from tltoolkit.mre.cases import Case
from tltoolkit.mre.checks import check_hazards, check_ptx, check_resources, check_sass
from tltoolkit.stages.selection import Plan
from tltoolkit.toolchain.nvdisasm import disassemble
from tltoolkit.toolchain.nvrtc import compile_cuda
from tltoolkit.toolchain.ptxas import assemble
from tltoolkit.toolchain.wheels import tool_versions


@dataclass(frozen=True)
class Built:
    evidence: Evidence
    artifacts: dict[str, str | bytes]


def _evidence(case: Case, checks: list[Check]) -> Evidence:
    tools = {"tltoolkit": __version__, **tool_versions()}
    arch, target = str(case.arch), case.path.target(case.arch)
    evidence = Evidence(case.gemm, arch, target, case.path, case.selection(), case.command, tools, tuple(checks))
    return replace(evidence, gpu_coverage=gpu_coverage(arch), multiprocessors=case.multiprocessors)


def failed(case: Case, error: Exception, artifacts: dict[str, str | bytes] | None = None) -> Built:
    """The result of a build that stopped, with the files that it had made by then."""
    return Built(_evidence(case, [Check("build", Verdict.FAILED, str(error))]), artifacts or {})


def build_case(case: Case, plan: Plan | None = None, *, simulates: bool = True) -> Built:
    """Build the kernel that selection plans for `case`, or else `plan`."""
    from tltoolkit.compiler.generate import generate_sources

    plan = plan or case.plan()
    artifacts: dict[str, str | bytes] = {}
    try:
        sources = generate_sources(plan)
        artifacts[folder.TIR_BEFORE], artifacts[folder.TIR_AFTER] = sources.tir_before, sources.tir_after
        artifacts[folder.TIR_LOWERED], artifacts[folder.CUDA] = sources.tir_lowered, sources.cuda
        artifacts[folder.LAUNCH] = json_text(sources.launch_plan.to_json())
        artifacts[folder.PTX] = text = compile_cuda(sources.cuda, plan.target)
        assembly = assemble(text, plan.target)
        artifacts[folder.CUBIN] = assembly.cubin
    except CompileError as error:
        return failed(case, error, artifacts)

    module = ptx.parse(text, folder.PTX)
    checks = check_ptx(plan, module)
    try:
        artifacts[folder.SASS] = listing = disassemble(assembly.cubin)
        checks.append(check_sass(plan, listing))
    except UndecidedError as error:
        if plan.arch.has(Feature.CUDA_13_TOOLS):
            raise
        checks.append(Check("sass", Verdict.SKIPPED, str(error)))

    checks.append(check_hazards(module, sources.launch_plan))
    if simulates:
        checks.append(simulation.check_on_cpu(plan, module, sources.launch_plan))
    else:
        checks.append(Check(simulation.CHECK, Verdict.SKIPPED, "turned off with --no-sim, so no value was checked"))
    launch = sources.launch_plan.launches[0]  # the one that multiplies
    resources = asdict(assembly.resources[launch.kernel])
    resources["shared_bytes"] = resources.pop("static_shared_bytes") + launch.shared_bytes
    checks += check_resources(plan, resources, assembly.notes)
    return Built(
        replace(_evidence(case, checks), resources=resources, census=ptx.census(module.instructions())), artifacts
    )
