"""`cp.async` and bulk copies. The bytes move at once; for the race detector a copy lasts until it is waited for."""

from collections.abc import Sequence

from tltoolkit.findings import Rule
from tltoolkit.isa.descriptors import CORE_ROW_BYTES
from tltoolkit.isa.ordering import Effect, ordering_of
from tltoolkit.ptx.layout import vector_length
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Operand
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Fault, Unsupported, malformed
from tltoolkit.sim.instructions.loads import SPACES, UPDATED_TYPES, access_bytes, reduction, space_named
from tltoolkit.sim.instructions.requirements import forbid, require_shared
from tltoolkit.sim.instructions.synchronisation import on_mbarrier
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.scene import Reached
from tltoolkit.sim.table import instruction, last_type, one_of

BULK = f"{SPACES} mbarrier::complete_tx::bytes multicast::cluster bulk_group L2::*"
REDUCTIONS = "add min max and or xor inc dec"
_MOST_OPEN_GROUPS = 63


@instruction("cp.async.ca cp.async.cg", "shared shared::cta global L2::*", operands=range(3, 6))
def copy(code: Coder, op: Op) -> None:
    target, source, size, *rest = op.operands
    if not isinstance(size, int) or size not in (4, 8, 16):
        raise Unsupported("a copy of other than 4, 8 or 16 bytes")
    # The fourth operand is the number of bytes to read, or a predicate that says to read none.
    amount = (*rest[: len(rest) - ("L2::cache_hint" in op.has)], size)[0]
    count = code.raw(amount, "u32")
    if code.is_predicate(amount):
        count = code.select(count, code.constant(0), code.constant(size))
    elif not isinstance(amount, int) or not 0 <= amount <= size:
        what = f"has a src-size of {{}} for a copy of {size} bytes"
        forbid(code, code.compute("lt.u32", size, count), what, f"keep src-size between 0 and {size}", count)
    code.do("copy", code.address(target, "shared"), code.address(source, "global"), count, numbers=[size])


@instruction("cp.async.commit_group cp.async.wait_all cp.async.bulk.commit_group", operands=0)
@instruction("cp.async.wait_group cp.async.bulk.wait_group", "read", operands=1)
def groups(code: Coder, op: Op) -> None:
    ordering, left_open = ordering_of(op.opcode), op.operands[0] if op.operands else 0
    if ordering is None or ordering.queue is None:
        raise Unsupported("this form")
    if not isinstance(left_open, int) or not 0 <= left_open <= _MOST_OPEN_GROUPS:
        raise Unsupported(f"a wait whose count is not a constant up to {_MOST_OPEN_GROUPS}")
    queue = code.known.queues[ordering.queue.name.lower()]
    if ordering.effect is not Effect.WAIT:
        code.do("commit", numbers=[queue])
    if ordering.effect is not Effect.COMMIT:
        code.do("wait", numbers=[queue, left_open])
        if "bulk" in op.has and "read" not in op.has:
            code.do("wait", numbers=[code.known.queues["bulk_writes"], left_open])


@instruction("cp.async.mbarrier.arrive", "noinc shared shared::cta", types="b64", operands=1)
def signal_copies(code: Coder, op: Op) -> None:
    numbers = [False, False, True, True, False]  # it waits for the thread's copies, on an mbarrier of its own block
    on_mbarrier(code, op, "arrive", op.operands[0], code.scratch(1), "noinc" in op.has, 0, numbers=numbers)


@instruction(
    "st.async",
    "weak shared::cluster mbarrier::complete_tx::bytes v2 v4",
    types="b32 s32 u32 f32 b64 s64 u64 f64",
    operands=3,
)
def store_and_signal(code: Coder, op: Op) -> None:
    (target, value, signalled), space = op.operands, space_named(op)
    rows = (
        code.address(target, space),
        code.vector(value, last_type(op), vector_length(op)),
        code.address(signalled, space),
    )
    require_shared(code, rows[0], space)
    code.do("store_and_signal", *rows, numbers=[code.known.spaces[space], access_bytes(op)])


def spaces_of(op: Op) -> tuple[str, str]:
    """Of the destination and the source."""
    spaces = [each.removesuffix("::cta") for each in op.modifiers if each in SPACES.split()]
    if len(spaces) != 2 or spaces[1] == "shared::cluster" or spaces == ["global", "global"]:
        raise Unsupported("a copy between these spaces")
    return spaces[0], spaces[1]


def delivery(code: Coder, op: Op, mbarrier: Sequence[Operand], mask: Sequence[Operand]) -> Rows:
    """Where a copy into shared memory signals, and which blocks get it. Each operand is the first of its list."""
    space, is_multicast = spaces_of(op)[0], "multicast::cluster" in op.has
    if space == "global":
        return ()
    if not mbarrier or (is_multicast and not mask):
        raise malformed("its mbarrier or its mask of blocks is missing")
    blocks = code.read(mask[0] if is_multicast else 0, "u16")
    if is_multicast:
        code.stop_if(code.compute("shr.u32", blocks, code.raw("%cluster_nctarank", "u32")), _refuse_mask, blocks)
    return code.address(mbarrier[0], space) + blocks


def _refuse_mask(reached: Reached) -> None:
    blocks = reached.scene.threads.blocks
    message = (
        f"{reached.who} multicasts with the mask {reached.values[0]:#b}, and the cluster's last rank is {blocks - 1}"
    )
    fix = "set only the bits of the cluster's ranks, or launch the cluster that the kernel is written for"
    raise Fault(Rule.OUT_OF_BOUNDS, reached.op, message, fix)


@instruction("cp.async.bulk", BULK, operands=range(3, 7))
@instruction(
    "cp.reduce.async.bulk",
    f"global shared::cta bulk_group L2::* noftz {REDUCTIONS}",
    types=UPDATED_TYPES,
    operands=(3, 4),
)
def bulk_copy(code: Coder, op: Op) -> None:
    def refuse(reached: Reached) -> None:
        message = f"{reached.who} copies {reached.values[0]} bytes, which is no multiple of {CORE_ROW_BYTES}"
        raise Fault(Rule.MISALIGNED, op, message, f"copy a multiple of {CORE_ROW_BYTES} bytes")

    spaces, size = spaces_of(op), code.raw(op.operands[2], "u32")
    update = (
        reduction(code, one_of(op, REDUCTIONS), last_type(op))
        if "reduce" in op.has
        else [code.known.updates["none"], 0]
    )
    code.stop_if(code.compute("and.u32", size, CORE_ROW_BYTES - 1), refuse, size)
    rows = *map(code.address, op.operands, spaces), size, delivery(code, op, op.operands[3:], op.operands[4:])
    code.do(
        "bulk_copy",
        *rows,
        numbers=[*(code.known.spaces[each] for each in spaces), "multicast::cluster" in op.has, *update],
    )
