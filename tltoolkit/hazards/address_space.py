"""Find a cp.async whose destination is not shared memory, or whose source is not global."""

# %% [markdown]
# # address-space
#
# **`cp.async` copies from global memory to shared memory, and nowhere else.** This rule finds a copy whose address
# points into another kind of memory.
#
# PTX calls the kinds of memory *state spaces*: global, shared, local (a thread's own), and so on. An address in one of
# them is a plain integer, and only the instruction says which space is meant. So ptxas does not complain if a compiler
# turns a copy into a thread's own array into a `cp.async`. The kernel then traps, or writes to whatever shared address
# that number happens to be.
#
# ```
# mov.u32 to, own_array;                            // declared .local
# cp.async.cg.shared.global [to], [source], 16;     // taken as a shared address
# ```
#
# A pointer in CUDA C++ is a *generic* address, which can point into any space. It is a different number from the
# address within the space, and `cvta` converts between the two. To give `cp.async` a generic pointer unconverted is the
# same fault.

# %% [markdown]
# ## An example
#
# The kernel is compiled twice. With `FIXED = 0` the copy goes to the thread's own variable `own`, and with `FIXED = 1`
# to shared memory. `COPY16` is a [macro](../rules.md#the-macros) for a `cp.async` of 16 bytes.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.hazards.demonstration import show_rule

    example = """
    __global__ void first(const float4* in, float* out) {
      __shared__ float4 pool[32];
      float4 own, *to = FIXED ? &pool[threadIdx.x] : &own;
      COPY16(to, in + threadIdx.x); PTX("cp.async.wait_all");
      out[threadIdx.x] = to->x;
    }"""
    show_rule("address-space", "sm_80", example)

# %% [markdown]
# The finding pairs the copy with the instruction that shows where its address comes from.
#
# ## What is accepted
#
# Any address that derives from the right space is accepted, and so is any whose origin cannot be traced. A bulk copy
# can go in several directions, so it is checked against the two spaces that its opcode names.

# %% [markdown]
# ## How the rule works
#
# The rest of this page is the rule's source code. Unlike the other rules, it needs no values and no paths. It traces
# each address of a copy back to the places from which it may derive, which we call its *origins*. An origin in the
# wrong space is an error. If the address also has an origin in the right space, the wrong one may never reach the copy,
# so that is only a warning.

# %%
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from tltoolkit.findings.reports import Report
from tltoolkit.hazards.analysis.events import COPIES
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.ptx.layout import SPACES
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Address, Operand, Symbol

# %%
Origins: TypeAlias = dict[str, Op]
"""Each space from which an address may derive, or `generic` or `null`, with the instruction that shows it."""


def check(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report each address of a copy that derives from another space than the copy names."""
    tracer = PointerTracer(kernel.code)
    for op, role in kernel.code.roles.items():
        if role.kind not in COPIES or op in kernel.unreached:
            continue
        named_spaces = [space for each in op.modifiers if (space := each.partition("::")[0]) in SPACES]
        for side, space, address in zip(("destination", "source"), named_spaces, op.operands, strict=False):
            if not isinstance(address, Address) or address.coordinates:  # with coordinates it is a tensor map
                continue
            origins = tracer.origins(address.base, op)
            if wrong := min(origins.keys() - {space}, default=None):
                message = f"the {side} of {op.name} must be {space} memory, but {origins[wrong].name} makes it {wrong}"
                if wrong == "generic":
                    fix = "convert the pointer with __cvta_generic_to_shared"
                else:
                    fix = f"keep the data in {space} memory, or copy it with ordinary loads and stores"
                yield Report(op, origins[wrong], message, fix, "if that value reaches it" if space in origins else None)


# %% [markdown]
# ## Tracing a pointer
#
# The trace goes back through the instructions whose result is still the same pointer, such as `mov` and `add`. It ends
# at one of these:
#
# - A variable. Its declaration gives the space.
# - `cvta.global`, which makes a generic pointer out of a global address. The origin is global.
# - `cvta.shared`, which makes a generic pointer out of a shared address. If nothing converts it back before the copy,
#   the origin is generic.
# - A kernel's parameter that goes through a `cvta.to`. A pointer from the host can only be to global memory.
# - 0 plus an index. That is what nvcc makes of a shared pointer that was converted to a global address.
#
# `cvta.to.shared` converts a generic pointer on the assumption that it points to shared memory. That shows only what
# the programmer believed, so the trace goes on through it.

# %%
POINTER_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("mov", "cvt", "cvta", "mapa", "sub"), (1,)),
    **dict.fromkeys(("add", "or", "and", "xor", "selp"), (1, 2)),
    "mad": (3,),
}
"""The positions of the operands that may be the pointer from which an instruction's result derives."""


class _Lead(NamedTuple):
    """An operand that is still to be traced."""

    operand: Operand
    reader: Op
    is_converted: bool
    """Whether a `cvta.to` lies between it and the copy, so that it is meant to be generic."""


class PointerTracer:
    """Finds the origins of addresses, and remembers them, since unrolled copies derive from each other's."""

    def __init__(self, code: KernelSlice) -> None:
        self.definitions = code.definitions
        self._traced: dict[str, Origins] = {}

    def origins(self, address: Operand, user: Op) -> Origins:
        """The origins of an operand of `user`. Empty if none can be traced."""
        found: Origins = {}
        leads, seen = [_Lead(address, user, is_converted=False)], set()
        while leads:
            operand, reader, is_converted = leads.pop()
            if isinstance(operand, Symbol) and operand.variable:
                found.setdefault(operand.variable.space, reader)
            elif isinstance(operand, str) and not is_converted and operand in self._traced:
                found = self._traced[operand] | found
            elif isinstance(operand, str) and (operand, is_converted) not in seen:
                seen.add((operand, is_converted))
                for op in self.definitions.get(operand, ()):
                    if origin := self._origin_shown_by(op, is_converted):
                        found.setdefault(origin, op)
                    elif not self._is_distance(op):
                        converts = is_converted or (op.mnemonic == "cvta" and "to" in op.has)
                        positions = [at for at in POINTER_OPERANDS.get(op.mnemonic, ()) if at < len(op.operands)]
                        leads += [_Lead(op.operands[at], op, converts) for at in positions]
        if "shared" in found:  # the generic address served only to work out a padding
            found.pop("generic", None)
        # A parameter that is added to another origin is an offset, not a second pointer.
        if (parameter := found.pop("parameter", None)) and not found:
            found["global"] = parameter
        if isinstance(address, str):
            self._traced[address] = found
        return found

    def _origin_shown_by(self, op: Op, is_converted: bool) -> str | None:
        """None if the trace does not end at `op`."""
        makes_generic = op.mnemonic == "cvta" and "to" not in op.has
        if makes_generic and "global" in op.has:
            return "global"
        if makes_generic and "shared" in op.has and not is_converted:
            return "generic"
        if op.opcode == "add.s64" and op.operands[1:2] == [0] and self._is_scaled_index(op.operands[-1]):
            return "null"
        if op.mnemonic == "ld" and "param" in op.has and is_converted and op.opcode.endswith("64"):
            return "parameter"
        return None

    def _is_scaled_index(self, operand: Operand) -> bool:
        return any(op.mnemonic in ("mul", "shl") for op in self._definitions_of(operand))

    def _is_distance(self, op: Op) -> bool:
        """Whether `op` subtracts an address, which leaves no pointer."""
        subtracted = self._definitions_of(op.operands[-1]) if op.mnemonic == "sub" else []
        return any(each.mnemonic == "cvta" or isinstance(each.operands[-1], Symbol) for each in subtracted)

    def _definitions_of(self, operand: Operand) -> list[Op]:
        return self.definitions.get(operand, []) if isinstance(operand, str) else []


# %% [markdown]
# ## Limits
#
# A pointer that was stored to memory and loaded again, as in a `-G` build, cannot be traced, and so is accepted.
