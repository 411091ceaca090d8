"""Which pointers an instruction's addresses are computed from."""

from collections import defaultdict
from collections.abc import Iterator

from tltoolkit.ptx.linking import LinkedKernel, Op
from tltoolkit.ptx.operands import Address, Operand, Symbol
from tltoolkit.ptx.uses import Uses

Source = int | str
"""The position of a kernel's parameter, or the name of a shared array."""


def address_sources(linked: LinkedKernel, uses: Uses, wanted: frozenset[Source]) -> dict[int, frozenset[Source]]:
    """By the position of an instruction, those of `wanted` that flow into its addresses on any path.

    A value that has been through memory has no source.
    """
    by_symbol: dict[str, Source] = {each.name: at for at, each in enumerate(linked.parameters) if at in wanted}
    by_symbol |= {each: each for each in wanted if isinstance(each, str)}
    seeds: defaultdict[Source, list[str]] = defaultdict(list)
    for op in linked.ops:
        for operand in _bases(op) if _is_parameter_load(op) else op.operands:
            if isinstance(operand, Symbol) and operand.name in by_symbol:
                seeds[by_symbol[operand.name]] += op.writes
    carried: defaultdict[str, set[Source]] = defaultdict(set)
    for source, registers in seeds.items():
        for register in uses.reached_from(registers, _passes_on):
            carried[register].add(source)
    found: defaultdict[int, frozenset[Source]] = defaultdict(frozenset)
    for position, op in enumerate(linked.ops):
        for base in () if _is_parameter_load(op) else _bases(op):
            if isinstance(base, str) and base in carried:
                found[position] |= carried[base]
            elif isinstance(base, Symbol) and base.name in wanted:
                found[position] |= {base.name}
    return dict(found)


def _bases(op: Op) -> Iterator[Operand]:
    return (each.base for each in op.operands if isinstance(each, Address))


def _is_parameter_load(op: Op) -> bool:
    return op.mnemonic == "ld" and "param" in op.has


def _passes_on(op: Op) -> bool:
    """A compiler chooses between two parameters by choosing the address to load from."""
    return op.mnemonic != "setp" and (op.address() is None or _is_parameter_load(op))
