"""Block, named and cluster barriers, mbarriers and fences."""

from collections.abc import Sequence

from tltoolkit.isa.ordering import Effect, effect_of
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Operand
from tltoolkit.sim.coder import Coder, Value
from tltoolkit.sim.faults import malformed
from tltoolkit.sim.instructions.loads import ORDERS, SPACES, space_named
from tltoolkit.sim.table import instruction, one_of

_MBARRIER = f"{SPACES} {ORDERS}"


@instruction("bar.sync bar.arrive barrier.sync barrier.arrive", "cta aligned", operands=(1, 2))
@instruction("bar.red barrier.red", "cta aligned popc and or", types="u32 pred", operands=(3, 4))
def barrier(code: Coder, op: Op) -> None:
    operands: list[Operand] = op.operands if "red" in op.has else ["_", *op.operands, 0]
    result, number, *count, vote = operands
    tally = code.known.tallies[one_of(op, "popc and or") if "red" in op.has else "none"]
    sources = code.raw(number, "u32"), code.raw(count[0] if count else 0, "u32"), code.raw(vote, "pred")
    code.do("barrier", code.target(result), *sources, numbers=[tally, effect_of(op.opcode) is Effect.BARRIER])


@instruction("barrier.cluster.arrive barrier.cluster.wait", "aligned release acquire relaxed", operands=0)
def cluster_barrier(code: Coder, op: Op) -> None:
    code.do(f"cluster.{one_of(op, 'arrive wait')}")


@instruction(
    "fence membar",
    f"{ORDERS} sc gl proxy alias async tensormap::* mbarrier_init async::generic sync_restrict::* {SPACES}",
    operands=range(3),
)
def fence(code: Coder, op: Op) -> None:
    spaces = {each.partition("::")[0] for each in op.modifiers} & {"shared", "global", "sync_restrict"}
    if "tensormap::generic" in op.has and "acquire" in op.has:
        if not op.operands:
            raise malformed("the address of the tensor map is missing")
        return code.do("acquire_map", code.address(op.operands[0], "generic"))
    orders = {
        "memory": op.has.isdisjoint(("proxy", "mbarrier_init")),
        "shared_proxy": effect_of(op.opcode) is Effect.PROXY_FENCE,
        "global_proxy": "async" in op.has and spaces <= {"global"},
        "mbarrier_init": "mbarrier_init" in op.has,
        "tensor_map": "tensormap::generic" in op.has,
    }
    for name in filter(orders.get, orders):
        code.do("fence", numbers=[code.known.fences[name]])


@instruction("griddepcontrol.wait", operands=0)
def await_grids(code: Coder, _: Op) -> None:
    code.do("fence", numbers=[code.known.fences["grids"]])


def on_mbarrier(code: Coder, op: Op, name: str, place: Operand, *rows: Value, numbers: Sequence[int] = ()) -> None:
    space = space_named(op)
    code.do(f"mbarrier.{name}", *rows, code.address(place, space), numbers=[code.known.spaces[space], *numbers])


@instruction("mbarrier.init", _MBARRIER, types="b64", operands=2)
@instruction("mbarrier.inval", _MBARRIER, types="b64", operands=1)
def initialise(code: Coder, op: Op) -> None:
    place, *count = op.operands
    on_mbarrier(code, op, one_of(op, "init inval"), place, *(code.raw(each, "u32") for each in count))


@instruction("mbarrier.arrive mbarrier.arrive_drop", f"{_MBARRIER} noComplete", types="b64", operands=(2, 3))
@instruction("mbarrier.arrive.expect_tx mbarrier.arrive_drop.expect_tx", _MBARRIER, types="b64", operands=3)
def arrive(code: Coder, op: Op) -> None:
    """The state that an arrival returns is its phase."""
    (state, place, *given), expects, phase = op.operands, "expect_tx" in op.has, code.scratch(1)
    amount = code.raw(given[0] if given else 1, "u32")
    count, size = (code.constant(1), amount) if expects else (amount, code.constant(0))
    numbers = [expects, "arrive_drop" in op.has, False, state != "_", "noComplete" in op.has]
    on_mbarrier(code, op, "arrive", place, phase, count, size, numbers=numbers)
    code.write(state, phase)


@instruction("mbarrier.expect_tx mbarrier.complete_tx", _MBARRIER, types="b64", operands=2)
def transact(code: Coder, op: Op) -> None:
    sign = 1 if "expect_tx" in op.has else -1
    on_mbarrier(code, op, "transact", op.operands[0], code.raw(op.operands[1], "u32"), numbers=[sign])


@instruction("mbarrier.try_wait mbarrier.test_wait", f"{_MBARRIER} parity", types="b64", operands=(3, 4))
def wait(code: Coder, op: Op) -> None:
    result, place, phase = op.operands[:3]
    if not code.is_predicate(result):
        raise malformed("its result must be a predicate")
    # A wait may give up at any time. If nothing looks at whether it did, it orders nothing.
    if any(code.uses.of(op, lambda user: user.mnemonic in ("selp", "mov", "setp", "not"))):
        on_mbarrier(code, op, "test", place, code.target(result), code.compute("and.u32", code.raw(phase, "u32"), 1))
