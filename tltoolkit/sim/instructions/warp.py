"""Shuffles, votes, reductions, `elect` and the warp barrier."""

from zlib import crc32

from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Operand
from tltoolkit.sim.coder import Coder, Value, result_pair
from tltoolkit.sim.floats import magnitude
from tltoolkit.sim.table import instruction, last_type, one_of


def _collective(code: Coder, op: Op, name: str, results: Operand, *sources: Value) -> None:
    """Lanes meet those that run the same opcode, for which a checksum stands."""
    value, predicate = (code.target(each) for each in result_pair(results))
    code.do(name, value, predicate, code.raw(op.operands[-1], "b32"), *sources, numbers=[crc32(op.opcode.encode())])


@instruction("shfl.sync", "up down bfly idx", types="b32", operands=5)
def shuffle(code: Coder, op: Op) -> None:
    sources = (code.raw(each, "b32") for each in op.operands[1:4])
    _collective(code, op, f"shfl.{one_of(op, 'up down bfly idx')}", op.operands[0], *sources)


@instruction("vote.sync", "all any uni ballot", types="pred b32", operands=3)
def vote(code: Coder, op: Op) -> None:
    _collective(code, op, f"vote.{one_of(op, 'all any uni ballot')}", op.operands[0], code.raw(op.operands[1], "pred"))


@instruction("match.sync", "any all", types="b32 b64", operands=3)
def match(code: Coder, op: Op) -> None:
    value = code.resized(code.raw(op.operands[1], last_type(op)), 2)
    _collective(code, op, f"match.{one_of(op, 'any all')}", op.operands[0], value)


@instruction("redux.sync", "add min max", types="s32 u32", operands=3)
@instruction("redux.sync", "and or xor", types="b32", operands=3)
def reduce(code: Coder, op: Op) -> None:
    name = one_of(op, "add min max and or xor")
    typed = f"{name}.{last_type(op)}" if name in ("min", "max") else name
    _collective(code, op, f"redux.{typed}", op.operands[0], code.raw(op.operands[1], "b32"))


@instruction("redux.sync", "min max abs NaN", types="f32", operands=3)
def reduce_floats(code: Coder, op: Op) -> None:
    value = code.raw(op.operands[1], "f32")
    value = magnitude(code, value) if "abs" in op.has else value
    _collective(code, op, f"redux.{one_of(op, 'min max')}.f32", op.operands[0], value, "NaN" in op.has)


@instruction("elect.sync", operands=2)
def elect(code: Coder, op: Op) -> None:
    _collective(code, op, "elect", op.operands[0])


@instruction("bar.warp.sync", operands=1)
def synchronise(code: Coder, op: Op) -> None:
    _collective(code, op, "synchronise_warp", "_")


@instruction("activemask", types="b32", operands=1)
def active_mask(code: Coder, op: Op) -> None:
    code.write(op.operands[0], code.compute("activemask"))
