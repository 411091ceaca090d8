import random

import numpy as np
import pytest
import tvm
import tvm_ffi
from random_loops import inputs, random_loop
from tvm import s_tir, te
from tvm_support import apply, run_on_cpu, script

import tltoolkit
from tltoolkit import ptx
from tltoolkit.stages.serialize_unsafe_loops import SerializeUnsafeLoops
from tltoolkit.stages.widen_lane_variables import WidenLaneVariables

KERNEL = """
@T.prim_func(s_tir=True)
def main(X: T.Buffer((512,), "{source}"), Y: T.Buffer((512,), "{target}"), n: T.int32):
    for tx in T.thread_binding(32, "threadIdx.x"):
        R = T.alloc_buffer((16,), "float32", scope="local")
        S = T.alloc_buffer((512,), "{target}", scope="shared")
"""


def kernel(body, source="float32", target="float16"):
    return script(KERNEL.format(source=source, target=target), body.replace("TARGET", repr(target)))


def access_bytes(text, pattern):
    def size(each):
        lanes = next((int(part[1:]) for part in each.modifiers if part in ("v2", "v4")), 1)
        return lanes * int(each.modifiers[-1][1:]) // 8

    return [size(each) for each in ptx.find(ptx.parse(text), pattern)]


NARROW = {"float16": 2, "bfloat16": 2, "int8": 1, "uint8": 1, "float8_e4m3fn": 1, "float8_e5m2": 1}
WIDE_CAST = "for i in T.vectorized(16):\n    Y[tx * 16 + i] = T.cast(X[tx * 16 + i], TARGET)"


@pytest.mark.parametrize(("dtype", "count"), NARROW.items())
def test_stores_and_loads_move_16_bytes(dtype, count):
    for func, narrow, wide in (
        (kernel(WIDE_CAST, target=dtype), "st", "ld"),
        (kernel(WIDE_CAST, dtype, "float32"), "ld", "st"),
    ):
        text = tltoolkit.build(func, "sm_89").ptx
        assert access_bytes(text, f"{narrow}.global") == [16] * count
        assert access_bytes(text, f"{wide}.global") == [16] * 4
        assert access_bytes(text, "st.local") == []
        with pytest.raises(tltoolkit.CompileError):
            tltoolkit.build(func, "sm_89", tir_pipeline="s_tir")


@pytest.mark.parametrize(
    ("source", "target"), [("int8", "float8_e4m3fn"), ("float16", "int8"), ("bfloat16", "float8_e5m2")]
)
def test_other_pairs(source, target):
    assert access_bytes(tltoolkit.build(kernel(WIDE_CAST, source, target), "sm_89").ptx, "st.global") == [16]


def test_fp8_is_stored_byte_by_byte_where_it_is_emulated():
    built = tltoolkit.build(kernel(WIDE_CAST, "float32", "float8_e4m3fn"), "sm_80")
    assert access_bytes(built.ptx, "st.global") == [1] * 16


@pytest.mark.parametrize(
    ("statement", "source", "target", "arch"),
    [
        ("if i < n:\n        Y[tx * 16 + i] = T.cast(X[tx * 16 + i], TARGET)", "float32", "int8", "sm_80"),
        ("Y[tx * 16 + i] = T.cast(T.if_then_else(i < n, X[i], T.float32(0)), TARGET)", "float32", "int8", "sm_80"),
        ("Y[tx * 16 + i] = T.cast(X[tx], TARGET)", "float32", "float16", "sm_80"),
        ("Y[tx * 16 + i] = T.cast(i * 20, TARGET)", "float32", "int8", "sm_80"),
        ("x = X[tx * 16 + i] * T.float32(2)\n    Y[tx * 16 + i] = T.cast(x, TARGET)", "float32", "float16", "sm_80"),
        ("Y[tx * 16 + i] = T.cast(X[tx * 16 + i], TARGET)", "float32", "bfloat16", "sm_75"),
        ("Y[tx * 16 + i] = T.cast(X[tx * 16 + i], TARGET)", "float8_e4m3fn", "float8_e5m2", "sm_89"),
        ("Y[tx * 16 + i] = T.cast(X[tx * 16 + i], TARGET)", "bool", "float32", "sm_80"),
    ],
)
def test_awkward_loops_compile(statement, source, target, arch):
    built = tltoolkit.build(kernel(f"for i in T.vectorized(16):\n    {statement}", source, target), arch)
    assert access_bytes(built.ptx, "st.global")
    assert not access_bytes(built.ptx, "st.local")


@pytest.mark.parametrize(
    ("value", "source", "target", "loads", "stores"),
    [("tx * 16 + i", "int8", "int8", [], [16]), ("X[tx * 16 + i] - X[tx]", "int8", "float16", [1, 16], [16, 16])],
    ids=["the lane's number", "a zero point"],
)
def test_memory_stays_wide_around_lane_by_lane_arithmetic(value, source, target, loads, stores):
    func = kernel(f"for i in T.vectorized(16):\n    Y[tx * 16 + i] = T.cast({value}, TARGET)", source, target)
    text = tltoolkit.build(func, "sm_89").ptx
    assert (sorted(access_bytes(text, "ld.global")), access_bytes(text, "st.global")) == (loads, stores)


def test_from_registers_to_shared_memory_in_tirx():
    header = """
    @T.prim_func
    def main(X: T.Buffer((16,), "float32"), Y: T.Buffer((512,), "float16")):
        T.device_entry()
        bx = T.cta_id([1])
        tx = T.thread_id([32])
        R = T.alloc_local((16,), "float32")
        S = T.alloc_shared((32, 16), "float16")
        for i in T.unroll(16):
            R[i] = X[i]
        for i in T.vectorized(16):
            S[tx, i] = T.cast(R[i], "float16")
        T.cuda.cta_sync()
        Y[tx] = S[31 - tx, tx % 16]
    """
    assert access_bytes(tltoolkit.build(script(header), "sm_80").ptx, "st.shared") == [16, 16]


def test_a_schedule_keeps_its_blocks_annotations():
    x = te.placeholder((32, 16), "float32", name="X")
    half = te.compute((32, 16), lambda i, j: x[i, j].astype("float16"), name="Half")
    y = te.compute((32, 16), lambda i, j: half[31 - i, j], name="Y")
    sch = s_tir.Schedule(te.create_prim_func([x, y]))
    cast, copy = sch.get_sblock("Half"), sch.get_sblock("Y")
    outer = sch.add_unit_loop(sch.get_loops(copy)[0])
    sch.compute_at(cast, outer)
    sch.bind(outer, "blockIdx.x")
    sch.set_scope(cast, 0, "shared")
    sch.storage_align(cast, 0, 0, factor=16, offset=8)
    for block in (cast, copy):
        sch.bind(sch.get_loops(block)[-2], "threadIdx.x")
    sch.vectorize(sch.get_loops(cast)[-1])
    built = tltoolkit.build(sch, "sm_80")
    assert access_bytes(built.ptx, "st.shared") == [16, 16]
    assert "[768];" in built.cuda


@pytest.mark.parametrize(("index", "widths"), [("tx * 16 + i + 2", {4}), ("tx * 15 + i", {2}), ("tx + i * 32", {2})])
def test_no_access_is_wider_than_its_alignment(index, widths):
    body = f"for i in T.vectorized(16):\n    Y[{index}] = T.cast(X[tx * 16 + i], TARGET)"
    assert set(access_bytes(tltoolkit.build(kernel(body), "sm_80").ptx, "st.global")) == widths


def test_a_read_modify_write_of_shared_memory_in_a_branch_compiles():
    body = """
        if tx < 20:
            for i in T.vectorized(16):
                S[tx * 16 + i] = T.cast(T.cast(S[tx * 16 + i], "float32") + X[tx * 16 + i], TARGET)
        Y[tx] = S[tx]
    """
    assert access_bytes(tltoolkit.build(kernel(body), "sm_80").ptx, "st.shared") == [16, 16]


SIZE = 'T.cast(T.cast(i, "int64") < 9, "uint32") * 4'
COPY = f'T.ptx["cp.async.ca.shared.global"](S.ptr_to([i * 2]), X.ptr_to([i]), 4, {SIZE})'
LEFT_ALONE = {
    "evaluate": COPY,
    "evaluate under a binding and a condition": f'j: T.let = T.cast(i, "int64")\nif j < 5:\n    {COPY}',
    "a store beside an evaluate": f"Y[i] = T.cast(X[i], TARGET)\n{COPY}",
    "cast in an index": 'Y[T.cast(i, "int64")] = S[T.cast(i, "int64")]',
    "cast in a bound index": 'j: T.let = T.cast(i, "int64")\nY[j] = S[j]',
    "cast in a condition": 'if T.cast(X[i], "int32") > 0:\n    Y[i] = S[i]',
    "cast in the condition of a value": 'Y[i] = T.if_then_else(T.cast(i, "int64") < 5, S[i], T.float16(0))',
    "registers only": 'R[i] = T.cast(T.cast(R[i], "int32"), "float32")',
    "lanes that depend on each other": 'Y[i + 1] = T.cast(T.cast(Y[i], "float32") + X[i], TARGET)',
    "lanes that update one element": "Y[i // 2] = Y[i // 2] + T.cast(X[i], TARGET)",
    "an update at a loaded index": 'j: T.let = T.cast(X[i], "int32")\nY[j] = Y[j] + T.cast(X[i], TARGET)',
    "two stores that meet": "Y[i] = T.cast(X[i], TARGET)\nY[15 - i] = S[i]",
}


@pytest.mark.parametrize("statement", LEFT_ALONE.values(), ids=LEFT_ALONE)
def test_left_alone(statement):
    func = kernel("for i in T.vectorized(16):\n    " + statement.replace("\n", "\n    "))
    assert tvm_ffi.structural_equal(apply(tltoolkit.DecoupleTypeCast(), func), func)


def test_guarded_loads_stay_guarded():
    body = """
        for i in T.vectorized(16):
            if tx < n:
                Y[i] = T.cast(T.if_then_else(i < n, X[i], T.float32(0)), TARGET)
    """
    lines = [line.strip() for line in apply(tltoolkit.DecoupleTypeCast(), kernel(body)).script().splitlines()]
    (load,) = [number for number, line in enumerate(lines) if " X[" in line]
    assert lines[load - 2 : load] == ["if tx < n:", "if chunk * 4 + i < n:"]


TYPES = {"F": "float32", "H": "float16", "B": "int8", "W": "int32", "R": "float32"}
PROGRAM = """
@T.prim_func(s_tir=True)
def main({parameters}, First: T.Buffer((64,), "int32")):
    R = T.alloc_buffer((64,), "float32", scope="local")
    for r in range(64):
        R[r] = Final[r]
    for t in range(2):
        for lane in T.{kind}({lanes}):
{body}
    for r in range(64):
        Final[r] = R[r]
"""


def random_body(rng, depth, bound, count):
    """Values stay small integers, which every type holds exactly."""

    def term():
        return rng.choice([*(f'T.cast({name}[i], "float32")' for name in TYPES), *bound, "T.float32(1)"])

    def condition():
        return rng.choice([f"{term()} > T.float32(0)", 'T.cast(i, "int64") % 3 < 2', "First[0] > 0", "i < 21"])

    def value():
        mixed = f"{term()} {rng.choice('+-')} {term()}"
        chosen = rng.choice([mixed, f"T.if_then_else({condition()}, {mixed}, {term()})"])
        return f"T.max(T.min({chosen}, T.float32(50)), T.float32(-50))"

    lines, bound = [], list(bound)
    for _ in range(rng.randint(1, 3)):
        if rng.random() < 0.3:
            lines.append(f"x{(number := next(count))}: T.let = {value()}")
            bound.append(f"x{number}")
        if depth and rng.random() < 0.4:
            for opening in (f"if {condition()}:", "else:")[: rng.randint(1, 2)]:
                lines += [opening, *("    " + line for line in random_body(rng, depth - 1, bound, count))]
        else:
            name = rng.choice(list(TYPES))
            lines.append(f'{name}[i] = T.cast({value()}, "{TYPES[name]}")')
    return lines


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_compute_the_same_before_and_after(seed):
    rng = random.Random(seed)
    lanes, lines = rng.choice([8, 12, 16, 32]), random_body(rng, 2, [], iter(range(1000)))
    lines.append('H[i] = T.cast(F[i], "float16")')
    if seed % 2:
        lines = [
            'with T.sblock("b"):',
            f"    i = T.axis.spatial(64, t * {lanes} + lane)",
            *("    " + each for each in lines),
        ]
    else:
        lines.insert(0, f"i: T.let = t * {lanes} + lane")
    types = {"Final" if name == "R" else name: dtype for name, dtype in TYPES.items()}
    parameters = ", ".join(f'{name}: T.Buffer((64,), "{dtype}")' for name, dtype in types.items())
    body = "\n".join(" " * 12 + line for line in lines)
    serial, before = (
        script(PROGRAM.format(parameters=parameters, kind=kind, lanes=lanes, body=body))
        for kind in ("serial", "vectorized")
    )
    after = apply(tltoolkit.DecoupleTypeCast(), before)
    assert "_staged" in after.script()
    assert tvm_ffi.structural_equal(apply(tltoolkit.DecoupleTypeCast(), after), after)

    arrays = [
        np.random.default_rng([seed, number]).integers(-5, 6, 64).astype(each)
        for number, each in enumerate([*types.values(), "int32"])
    ]
    # The original runs lane by lane: TVM's vectoriser itself gets some of these bindings wrong.
    expected = run_on_cpu(serial, *arrays)
    np.testing.assert_equal(run_on_cpu(after, *arrays), expected, err_msg=body)


@pytest.mark.parametrize("seed", range(30))
def test_random_loops_keep_their_serial_meaning(seed):
    """These also collide, update in place, alias, wrap, and keep temporaries."""
    loop, arrays = random_loop(seed), inputs(seed)
    passes = tvm.transform.Sequential([WidenLaneVariables(), tltoolkit.DecoupleTypeCast(), SerializeUnsafeLoops()])
    after = apply(passes, (loop.in_a_block() if seed % 3 == 0 else loop).function())
    np.testing.assert_equal(run_on_cpu(after, *arrays), loop.serial_result(arrays), err_msg=loop.body)


def test_a_reduction_block_keeps_its_init():
    x, k = te.placeholder((3, 16), "float16", name="X"), te.reduce_axis((0, 3))
    total = te.compute((16,), lambda j: te.sum(x[k, j].astype("float32"), k), name="Total")
    sch = s_tir.Schedule(te.create_prim_func([x, total]))
    j, k = sch.get_loops(sch.get_sblock("Total"))
    sch.reorder(k, j)
    sch.vectorize(j)
    after = tltoolkit.DecoupleTypeCast()(sch.mod)["main"]
    values = np.arange(48, dtype=np.float16).reshape(3, 16)
    assert "_staged" in after.script()
    np.testing.assert_array_equal(run_on_cpu(after, values, np.full(16, 7, np.float32))[1], values.sum(0))


def test_our_pipeline_leaves_cpu_functions_to_tvm():
    func = script(
        '@T.prim_func\ndef main(X: T.Buffer((16,), "float32"), Y: T.Buffer((16,), "float16")):\n    tx: T.let = 0',
        WIDE_CAST.replace("TARGET", '"float16"'),
    )
    lowering = tvm.tirx.get_tir_pipeline(tltoolkit.pipeline())[0]
    bound = tvm.tirx.transform.BindTarget(tvm.target.Target("llvm", host="llvm"))(tvm.IRModule({"main": func}))
    assert "_staged" not in lowering(bound).script()
