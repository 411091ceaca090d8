"""Assertions for your own test suite. They need no GPU, and import neither TVM, Triton nor TileLang.

`kernel` is PTX or CUDA C++ as text, a cubin as bytes, the path of anything that `tltoolkit check` reads, or what
`tltoolkit.build`, `triton.compile` or `tilelang.compile` returns. Source is compiled for `arch`.

Bad input raises InputError, and a kernel that cannot be judged raises UndecidedError: neither is a pass. Findings that
the nearest `pyproject.toml` accepts fail nothing.
"""

import warnings
from collections.abc import Iterable, Sequence

from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.findings import Severity
from tltoolkit.findings.acceptance import Acceptances
from tltoolkit.inputs import BuildOptions, read_object
from tltoolkit.inspection.checking import Checks
from tltoolkit.isa.archs import DEFAULT_TARGET, parse_target
from tltoolkit.isa.launch_sizes import block_dims

__all__ = ["HazardWarning", "assert_no_hazards", "assert_ptx"]

__tracebackhide__ = True  # pytest then points at the caller's line


class HazardWarning(UserWarning):
    """A hazard that the rules could not be sure of."""


def assert_ptx(
    kernel: object, expect: str | Iterable[str] = (), forbid: str | Iterable[str] = (), *, arch: str = DEFAULT_TARGET
) -> None:
    """Fail unless each pattern in `expect` matches an instruction and none in `forbid` does.

    A pattern is a mnemonic and further dotted parts in any order, such as `mma.sync.m16n8k16` or `ldmatrix.x4`.
    The failure shows the nearest instructions found.
    """
    wanted, unwanted = ([each] if isinstance(each, str) else list(each) for each in (expect, forbid))
    if not wanted and not unwanted:
        raise InputError("assert_ptx would assert nothing; give it expect or forbid")
    _assert(kernel, arch, Checks(wanted, unwanted, hazards=False))


def assert_no_hazards(
    kernel: object, *, strict: bool = False, arch: str = DEFAULT_TARGET, block: int | Sequence[int] | None = None
) -> None:
    """Fail if a static rule finds an error. A warning fails only if `strict`, and is otherwise a HazardWarning.

    `block` gives the threads of a block, such as `128` or `(32, 4)`, where the kernel does not say.
    """
    _assert(kernel, arch, Checks(hazards=True, block=None if block is None else block_dims(block), strict=strict))


def _assert(kernel: object, arch: str, checks: Checks) -> None:
    failures, errors, acceptances = [], [], Acceptances()
    for user_input in read_object(kernel, BuildOptions(parse_target(arch))):
        if isinstance(user_input, ToolkitError):
            errors.append(user_input)
            continue
        checked = checks.apply(user_input)
        for finding in acceptances.sort(user_input.name, checked.findings).findings:
            if checks.strict or finding.severity is Severity.ERROR:
                failures.append(f"{user_input.name}: {finding}")
            else:
                warnings.warn(f"{user_input.name}: {finding}", HazardWarning, stacklevel=3)
        for note in user_input.notes if checks.hazards and not checks.strict else ():
            warnings.warn(f"{user_input.name}: {note}", HazardWarning, stacklevel=3)
        errors += filter(None, [checked.undecided])
    if failures:
        raise AssertionError("\n".join([*failures, *map(str, errors)]))
    if errors:
        raise min(errors, key=lambda error: error.exit_code)  # bad input comes before what is undecided
