"""An input from a binary: pair each cubin with its PTX, and name the kernels that have none."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tltoolkit import ptx
from tltoolkit.errors import ToolkitError, UndecidedError
from tltoolkit.inputs.device_code import DeviceCode
from tltoolkit.inputs.model import Input, Origin, Part
from tltoolkit.inputs.relocatable import add_callees
from tltoolkit.inputs.same_code import Kinship, fingerprints, kinship
from tltoolkit.ptx.names import readable_name
from tltoolkit.toolchain.cubin import Cubin


def from_binary(data: bytes, name: str) -> Iterator[Input | ToolkitError]:
    """What could be read, then an error for each piece that could not. Nothing, if it holds no device code."""
    code = DeviceCode(data, name)
    pairing = _Pairing(code.unread)
    # The PTX of a fatbin comes first: the copy in a cubin has lost its `.loc`.
    own_modules = [pairing.parse(unit.ptx, unit.name) for unit in code.units]
    units = sorted(zip(code.units, own_modules, strict=True), key=lambda each: each[0].is_relocatable)
    relocatable = [module for unit, modules in units if unit.is_relocatable for module in modules]
    add_callees(relocatable)
    linked = set[tuple[str, str]]()
    for unit, modules in units:
        kept = [pairing.parse(cubin.ptx, unit.name) for cubin in unit.cubins]
        may_be_linked = not unit.ptx and not unit.is_relocatable
        others = [*modules, *(module for each in kept for module in each), *(relocatable if may_be_linked else [])]
        for cubin, its_modules in zip(unit.cubins, kept, strict=True):
            add_callees(its_modules)
            built = {(kernel, cubin.target) for kernel in cubin.kernels}
            if may_be_linked:
                linked |= built
            if not (unit.is_relocatable and built <= linked):  # linking settles the registers and the stack
                pairing.add(cubin, its_modules, others)
    pairing.name_sources(code.source_kernels, name)
    if parts := pairing.parts():
        yield Input(name, Origin.CUBIN, parts, tuple(pairing.texts), tuple(pairing.gaps()), tuple(pairing.notes()))
    yield from pairing.unread


class _Pairing:
    def __init__(self, unread: list[ToolkitError]) -> None:
        self.unread = unread
        self.texts: list[str] = []
        self._modules: dict[frozenset[int] | str, list[ptx.Module]] = {}
        self._parts: list[Part] = []
        self._without_ptx = defaultdict[str, dict[str, None]](dict)
        """From a kernel to its targets."""
        self._older_targets: dict[int, None] = {}

    def parse(self, texts: Iterable[str], name: str) -> list[ptx.Module]:
        """The same code gives the same modules. Of sm_90 and sm_90a, which nvcc writes together, the second stays."""
        found = []
        for text in texts:
            try:
                if (key := fingerprints(text) or text) not in self._modules:
                    self._modules[key] = ptx.parse_modules(text, f"{name}, its PTX")
                    self.texts.append(text)
            except ToolkitError as error:
                self.unread.append(error)
                continue
            for module in self._modules[key]:
                for specific in (f"{module.target}a", f"{module.target}f"):
                    if f".target {specific}" in text:
                        module.target = specific
                found.append(module)
        return found

    def add(self, cubin: Cubin, its_modules: list[ptx.Module], others: list[ptx.Module]) -> None:
        """`its_modules` are those that it carries, and `others` what else was made of the same source."""
        left = dict(cubin.kernels)
        # One module is listed with one cubin, unless more of them carry it. The rest are listed from their SASS.
        paired = {id(part.module) for part in self._parts}
        sources = [each for each in others if kinship(each.target, cubin) is Kinship.SOURCE and id(each) not in paired]
        for module in [*its_modules, *sources]:
            if [left.pop(each.name) for each in module.kernels if each.name in left]:
                self._parts.append(Part(module, cubin))
        if not left:
            return
        self._parts.append(Part(None, replace(cubin, kernels=left)))
        ranked = sorted(others, key=lambda each: kinship(each.target, cubin))
        closest = {kernel.name: kinship(module.target, cubin) for module in ranked for kernel in module.kernels}
        for kernel in left:
            if not closest.get(kernel):
                self._without_ptx[kernel][cubin.target] = None
            elif closest[kernel] is Kinship.LATER:
                self._older_targets[cubin.sm] = None

    def name_sources(self, kernels: list[str], name: str) -> None:
        """Count as unread the kernels that are there only as CUDA C++."""
        built = " ".join([*self._kernels_with_ptx(), *self._without_ptx])
        if left := [each for each in kernels if each not in built]:
            listed = ", ".join(left[:3]) + ", ..." * (len(left) > 3)
            self.unread.append(UndecidedError(f"{name} holds the source of {listed}, not compiled; give the PTX"))

    def parts(self) -> tuple[Part, ...]:
        paired = {id(part.module) for part in self._parts}
        alone = [each for modules in self._modules.values() for each in modules if id(each) not in paired]
        return (*self._parts, *(Part(module) for module in alone if module.functions))

    def gaps(self) -> Iterator[str]:
        with_ptx = self._kernels_with_ptx()
        for kernel, targets in self._without_ptx.items():
            other = " (the PTX of that name is for another target or source file)" * (kernel in with_ptx)
            yield (
                f"kernel {readable_name(kernel)} ({', '.join(targets)}) is machine code without its PTX{other}; "
                "build it with -lineinfo or embed PTX"
            )
        if self.unread:
            yield f"{len(self.unread)} of its pieces could not be read"

    def notes(self) -> Iterator[str]:
        if self._older_targets:
            targets = ", ".join(f"sm_{each}" for each in sorted(self._older_targets))
            yield f"the machine code for {targets} is judged by later PTX, which may differ under __CUDA_ARCH__"

    def _kernels_with_ptx(self) -> set[str]:
        return {kernel.name for modules in self._modules.values() for each in modules for kernel in each.kernels}
