"""A vectorised loop, built with our whole pipeline and run on the executor, means what the serial loop means."""

import numpy as np
import pytest
from random_loops import Loop, inputs, run_on_executor
from tvm import s_tir, te
from tvm_support import apply, run_on_cpu, script

import tltoolkit
from tltoolkit.stages.serialize_unsafe_loops import SerializeUnsafeLoops
from tltoolkit.stages.widen_lane_variables import WidenLaneVariables


def temporary(shape, *indices):
    stores = [f"v[{index}] = F[t, i + {4 * number}] + T.float32(1)" for number, index in enumerate(indices)]
    declaration = f'v = T.alloc_buffer({shape}, "float32", scope="local")'
    return "\n".join([declaration, *stores, f"F[t, i] = v[{indices[0]}] * v[{indices[-1]}]"])


LOOPS = {
    "nibbles": Loop(16, 'U[t, i // 2] = U[t, i // 2] | (T.cast(Index[t, i], "uint8") << T.cast(i % 2 * 4, "uint8"))'),
    "a histogram": Loop(4, "W[t, Index[t, i] % 2] = W[t, Index[t, i] % 2] + 1"),
    "the last lane wins": Loop(16, 'H[t, i % 3] = T.cast(F[t, i], "float16")\nS[t, 0] = T.cast(W[t, i], "int16")'),
    "a view that lags": Loop(4, "FlatF[t * 48 + i + 1] = F[t, i]"),
    "a view of another type": Loop(16, 'SignedU[t * 48 + i] = B[t, i]\nW[t, i] = T.cast(U[t, 15 - i], "int32")'),
    "an unaligned store": Loop(4, "W[t, i + 1] = Index[t, i]"),
    "a wide gather": Loop(8, "H[0, t * 8 + i] = H[1, 2 * i] + H[1, 47 - i] * H[1, i // 2]"),
    "a wide load in reverse": Loop(8, "W[t, i] = Index[t, 7 - i]"),
    "a wide unaligned load": Loop(8, "H[t, i] = H[t, i + 9]"),
    "a wide swizzled store": Loop(8, "W[t, (8 + i) ^ (t * 8)] = Index[t, i]"),
    "a wide store to one place": Loop(8, "W[t, 0] = Index[t, i]"),
    "a wide store at a stride": Loop(8, "W[t, 2 * i] = Index[t, i]"),
    "a wide load at a binding": Loop(8, "x: T.let = Index[t, 0] % 2 * 8\nH[t, i] = H[t, 16 + x + i]"),
    "the lane's number": Loop(16, 'B[t, i] = T.cast(t * 200 + i, "int8")\nU[t, i] = T.cast(i * 20, "uint8")'),
    "a zero point": Loop(16, 'H[t, i] = T.cast(B[t, i] - B[t, 47], "float16")'),
    "a zero point with no cast": Loop(4, "U[t, i] = U[t, i] - U[t, 47]"),
    "steps that wrap": Loop(8, 'W[t, i] = T.cast(T.max(~U[t, i], U[t, i] << T.uint8(4)) + U[t, 47], "int32")'),
    "a let expression": Loop(4, "x = T.int32()\nW[t, i] = T.Let(x * x + i, where={x: Index[t, i] + 1})"),
    "a binding under a condition": Loop(4, "x: T.let = W[t, i]\nif i < 3:\n    Index[t, i] = x"),
    "a wide temporary": Loop(16, temporary("(2,)", "0", "1")),
    "a temporary of a block": Loop(4, temporary("()", "()")).in_a_block(),
    "a temporary outside": Loop(4, "shared_by_lanes[0] = F[t, i]\nF[t, i + 4] = shared_by_lanes[0]"),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_kernel_computes_what_the_serial_loop_does(name):
    arrays, findings, _ = run_on_executor(LOOPS[name].function("s_tir"), inputs())
    assert findings == []
    np.testing.assert_equal(arrays, LOOPS[name].serial_result(inputs()))


@pytest.mark.parametrize("indices", [("()", "()"), ("(1, 1)", "0, 0"), ("(2, 1)", "0, 0", "1, 0")], ids=str)
def test_a_temporary_of_any_small_shape_stays_vectorised(indices):
    loop = Loop(4, "if t == 0:\n    " + temporary(*indices).replace("\n", "\n    "))
    after = apply(SerializeUnsafeLoops(), apply(WidenLaneVariables(), loop.function()))
    assert "T.vectorized(4)" in after.script()
    np.testing.assert_equal(run_on_cpu(after, *inputs()), loop.serial_result(inputs()))


SAFE = {
    "in place": "F[t, i] = F[t, i] * F[t, i]",
    "in place through a view": "FlatF[t * 48 + i] = F[t, i]",
    "another part": "F[t, i] = F[t, i + 4]",
    "interleaved": "F[t, i * 2] = F[t, i * 2 + 1]",
    "a row that is loaded": "W[Index[t, 0] % 2, i] = W[Index[t, 0] % 2, i] + 1",
    "one element beyond the lanes": "F[t, i] = F[t, i] * F[t, 4]",
    "another part at a stride": "F[t, i] = F[t, 8]\nF[t, 9 + 2 * i] = F[t, 8]",
    "from both ends": "F[t, i] = F[t, 8]\nF[t, 7 - i] = F[t, 8]",
    "beyond, by an outer loop's range": "F[0, i] = F[0, 4 + t]",
    "a scatter": "W[t, Index[t, i]] = i",
    "an inner loop": "for k in range(3):\n    F[t, k * 4 + i] = F[t, k * 4 + i] + F[t, i]",
}
UNSAFE = {
    "the last lane's element": "F[t, i] = F[t, i] * F[t, 3]",
    "ends that meet": "F[t, i] = F[t, 8]\nF[t, 5 - i] = F[t, 9]",
    "a row that runs into the next": "F[1, i] = F[0, 47 + i]",
    "an overlap of one": "F[t, i] = F[t, i + 3]",
    "an inner loop": "for k in range(3):\n    F[t, k + i] = T.float32(k)",
    "a call with effects": 'T.evaluate(T.call_extern("int32", "count"))',
    "a pointer to what is written": 'F[t, i] = T.call_pure_extern("float32", "sum", F.data)',
    "a part matched by a block": 'with T.sblock("b"):\n    M = T.match_buffer(F[t, 4:12], (8,), offset_factor=1)\n'
    "    M[i] = F[t, i + 3]",
}


@pytest.mark.parametrize(
    ("body", "stays"), [(each, each in SAFE.values()) for each in (*SAFE.values(), *UNSAFE.values())]
)
def test_which_loops_stay_vectorised(body, stays):
    assert ("T.vectorized" in apply(SerializeUnsafeLoops(), Loop(4, body).function()).script()) == stays


@pytest.mark.parametrize(
    ("declaration", "body", "stays"),
    [
        ("", "M[i, t] = M[i, t] + 1", True),
        ("", "M[i + 1, t] = M[i, t]", False),
        ("strides=(n - 1, 1)", "M[i, t] = M[i, t] + 1", False),
    ],
)
def test_rows_of_symbolic_length(declaration, body, stays):
    func = script(f"""
        @T.prim_func
        def main(m: T.handle, t: T.int32):
            n = T.int32()
            M = T.match_buffer(m, (8, n), "int32", {declaration})
            for i in T.vectorized(4):
                {body}
    """)
    assert ("T.vectorized" in apply(SerializeUnsafeLoops(), func).script()) == stays


@pytest.mark.parametrize(
    ("before", "body", "stays"),
    [
        ("r: T.let = W[0] * 4", "F[r + i] = F[r + i + 4]", True),
        ("r: T.let = W[0] * 2", "F[r + i] = 1", False),
        ("r: T.let = W[0] * 4; W[0] = 1; s: T.let = W[0] * 4", "F[r + i] = F[s + i + 5]", False),
        ("r = W[0] * 4; r += 8", "F[r + i] = 1", True),
        ("r = W[0] * 4; r += 1", "F[r + i] = 1", False),
        ('r = W[0] * 4; T.call_extern("int32", "set", T.address_of(r))', "F[r + i] = 1", False),
    ],
)
def test_an_offset_that_was_loaded_earlier(before, body, stays):
    func = script(f"""
        @T.prim_func
        def main(F: T.Buffer((64,), "float32"), W: T.Buffer((1,), "int32")):
            {before}
            for i in T.vectorized(4):
                {body}
    """)
    assert ("T.vectorized" in apply(SerializeUnsafeLoops(), func).script()) == stays


@pytest.mark.parametrize(("start", "stays"), [(128, True), (2, False)])
def test_parts_of_one_pool(start, stays):
    func = script(f"""
        @T.prim_func
        def main(Pool: T.Buffer((256,), "float32"), t: T.int32):
            A = T.decl_buffer((128,), "float32", data=Pool.data, elem_offset={start})
            B = T.decl_buffer((128,), "float32", data=Pool.data)
            for i in T.vectorized(4):
                B[t * 8 + i] = A[t * 4 + i]
    """)
    assert ("T.vectorized" in apply(SerializeUnsafeLoops(), func).script()) == stays


def test_booleans_take_one_byte_each():
    func = script("""
        @T.prim_func(s_tir=True)
        def main(X: T.Buffer((8,), "float32"), Mask: T.Buffer((8,), "bool")):
            for t in T.thread_binding(2, "threadIdx.x"):
                for i in T.vectorized(4):
                    Mask[t * 4 + i] = X[t * 4 + i] > T.float32(2)
    """)
    values = np.arange(8, dtype=np.float32)
    (_, mask), findings, _ = run_on_executor(func, [values, np.zeros(8, bool)])
    assert (mask.tolist(), findings) == ((values > 2).tolist(), [])


def test_a_stage_computed_inside_the_loop_is_not_shared_by_the_lanes():
    x = te.placeholder((8,), "float32", name="X")
    doubled = te.compute((8,), lambda i: x[i] * 2, name="Doubled")
    sch = s_tir.Schedule(te.create_prim_func([x, te.compute((8,), lambda i: doubled[i] + 1, name="Y")]))
    _, lanes = sch.split(*sch.get_loops(sch.get_sblock("Y")), [2, 4])
    sch.compute_at(sch.get_sblock("Doubled"), lanes)
    sch.vectorize(lanes)
    values = np.arange(8, dtype=np.float32)
    ours, stock = (
        run_on_cpu(sch.mod["main"], values, values, pipeline=each)[1] for each in (tltoolkit.pipeline(), None)
    )
    np.testing.assert_array_equal(ours, values * 2 + 1)
    assert not np.array_equal(stock, ours)
