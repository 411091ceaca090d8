"""The GPU architectures, what each has, and the ways people spell them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tltoolkit.errors import InputError
from tltoolkit.isa.features import ARCH_SPECIFIC, Feature

WARP_THREADS = 32
WARPGROUP_THREADS = 128
MAX_BLOCK_THREADS = 1024
VECTOR_BYTES = 16
"""The widest load or store of one thread that every architecture has."""

WIDEST_CP_ASYNC_BYTES = 16
RESERVED_SHARED_BYTES = 1024
"""What the driver takes for each block from a multiprocessor's shared memory, from Ampere on."""


class Card(NamedTuple):
    """A common card of an architecture, and how much can run on it at once."""

    name: str
    multiprocessors: int
    resident_threads: int
    resident_blocks: int
    """Both on one multiprocessor."""
    cluster_blocks: int = 1
    """The most in a cluster, with sizes that are not portable allowed."""


@dataclass(frozen=True)
class Arch:
    """One compute capability."""

    sm: int
    family: str
    block_shared_bytes: int
    """The most shared memory that one block can ask for."""
    card: Card
    features: frozenset[Feature]
    emulated: frozenset[Feature] = frozenset()
    """Those of its features that the hardware lacks, and that ptxas makes out of other instructions."""
    suffixes: tuple[str, ...] = ()
    """What its further targets end in. Code for `a` runs on it alone, and code for `f` on its family."""

    def __post_init__(self) -> None:
        if not self.emulated <= self.features or (self.features & ARCH_SPECIFIC and "a" not in self.suffixes):
            raise ValueError(f"{self} emulates a feature that it lacks, or has one that none of its targets reaches")

    def __str__(self) -> str:
        return f"sm_{self.sm}"

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(f"{self}{suffix}" for suffix in ("", *self.suffixes))

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    def target_with(self, features: Iterable[Feature]) -> str:
        """The plain target, unless the architecture offers one of `features` only under its `a` target."""
        return f"{self}a" if ARCH_SPECIFIC.intersection(features, self.features) else str(self)


_VOLTA = frozenset({Feature.F16_WMMA, Feature.M8N8K4})
_TURING = _VOLTA | {Feature.M16N8K8, Feature.INTEGER_MMA, Feature.LDMATRIX, Feature.CUDA_13_TOOLS}
_AMPERE = _TURING | {Feature.DEEP_MMA, Feature.BF16_MMA, Feature.TF32_MMA, Feature.F64_MMA, Feature.CP_ASYNC}
_ADA = _AMPERE | {Feature.FP8_MMA}
_HOPPER = _ADA | {Feature.ASYNC_PROXY, Feature.SETMAXNREG, Feature.WGMMA}
_BLACKWELL = _HOPPER - {Feature.WGMMA}

_M8N8K4 = frozenset({Feature.M8N8K4})
_M8N8K4_AND_FP8 = _M8N8K4 | {Feature.FP8_MMA}

ARCHS = (
    Arch(70, "Volta", 96 * 1024, Card("V100", 80, 2048, 32), _VOLTA),
    Arch(75, "Turing", 64 * 1024, Card("T4", 40, 1024, 16), _TURING),
    Arch(80, "Ampere", 163 * 1024, Card("A100", 108, 2048, 32), _AMPERE, emulated=_M8N8K4),
    Arch(86, "Ampere", 99 * 1024, Card("GeForce RTX 3090", 82, 1536, 16), _AMPERE, emulated=_M8N8K4),
    Arch(87, "Ampere", 163 * 1024, Card("Orin", 16, 1536, 16), _AMPERE, emulated=_M8N8K4),
    Arch(89, "Ada", 99 * 1024, Card("GeForce RTX 4090", 128, 1536, 24), _ADA, emulated=_M8N8K4),
    Arch(90, "Hopper", 227 * 1024, Card("H100", 132, 2048, 32, 16), _HOPPER, emulated=_M8N8K4_AND_FP8, suffixes=("a",)),
    Arch(
        100,
        "Blackwell",
        227 * 1024,
        Card("B200", 148, 2048, 32, 16),
        _BLACKWELL,
        emulated=_M8N8K4_AND_FP8,
        suffixes=("a", "f"),
    ),
    Arch(
        120,
        "Blackwell",
        99 * 1024,
        Card("GeForce RTX 5090", 170, 1536, 24, 8),
        _BLACKWELL,
        emulated=_M8N8K4,
        suffixes=("a", "f"),
    ),
)
"""In the order of their numbers."""

DEFAULT_TARGET = "sm_90a"
"""For source that comes with no target. It is not the newest, but the only one with every `Feature`."""

_BY_TARGET = {target: arch for arch in ARCHS for target in arch.targets}
_SPELLING = re.compile(r"(?:(?:sm|compute)[_-]?)?([0-9]{1,2})\.?([0-9])([af]?)")


def parse_target(text: str | int | Arch) -> str:
    """Turn `SM89`, `12.0` or `compute_90a` into the name that compilers take: `sm_89`, `sm_120`, `sm_90a`."""
    match = _SPELLING.fullmatch(str(text).strip().lower())
    target = "sm_" + "".join(match.groups()) if match else None
    if target is None or target not in _BY_TARGET:
        problem = "has no Tensor Cores" if target and not features_of(target) else "is not a supported architecture"
        raise InputError(f"{str(text)!r} {problem}; use one of {', '.join(_BY_TARGET)}")
    return target


def parse_arch(text: str | int | Arch) -> Arch:
    """The architecture of a target in any spelling; `sm_90` and `sm_90a` are the same one."""
    return _BY_TARGET[parse_target(text)]


def sm_of(target: str) -> int:
    """The number in any target that a file names, such as 100 for `sm_100a`; 0 if it has none."""
    number = re.search(r"_([0-9]{1,4})", target)
    return int(number[1]) if number else 0


def includes(sm: int, older_sm: int, older_suffix: str) -> bool:
    """Whether the architecture numbered `sm` has all of another target. One with a suffix has what later ones lack."""
    return sm >= older_sm and not older_suffix


def find_arch(target: str) -> Arch | None:
    """The architecture of any target that a file names, or None if it has no row here."""
    return next((arch for arch in ARCHS if arch.sm == sm_of(target)), None)


def arch_before(target: str) -> Arch | None:
    """The newest architecture that is older than any target that a file names."""
    return next((arch for arch in reversed(ARCHS) if arch.sm < sm_of(target)), None)


def features_of(target: str) -> frozenset[Feature]:
    """What the GPU behind any target has. One with no row, such as sm_103, has what PTX carries over from earlier."""
    if arch := find_arch(target):
        return arch.features
    earlier = arch_before(target)
    return earlier.features - ARCH_SPECIFIC if earlier else frozenset()


def archs_with(feature: Feature) -> list[Arch]:
    return [arch for arch in ARCHS if arch.has(feature)]


def in_words(archs: Collection[Arch]) -> str:
    """Name some architectures in advice: "sm_89 or later" only if every later one is among them, else each."""
    ordered = tuple(arch for arch in ARCHS if arch in archs)
    if len(ordered) > 1 and ordered == ARCHS[-len(ordered) :]:
        return f"{ordered[0]} or later"
    return " or ".join(map(str, ordered))


def targets_with(*alternatives: Feature) -> str:
    """What to build for to get at least one of these features, in words: "sm_80 or later", "sm_90a"."""
    able = [arch for arch in ARCHS if arch.features.intersection(alternatives)]
    if ARCH_SPECIFIC.issuperset(alternatives):
        return " or ".join(arch.target_with(alternatives) for arch in able)
    return in_words(able)


def loadable_as(target: str, card: str) -> Literal["cubin", "ptx"] | None:
    """How we load code for `target` on a card such as `sm_90`: its cubin, its PTX for the driver to compile, or not."""
    built_for, present = sm_of(target), sm_of(card)
    if built_for == present:
        return "cubin"
    is_same_family = built_for // 10 == present // 10
    is_portable = not target.endswith("a") and (is_same_family or not target.endswith("f"))
    return "ptx" if is_portable and built_for < present else None
