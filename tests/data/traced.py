"""Functions for the tests of `trace`, each with another fate."""

import os
import signal

import tvm
from tvm import relax, s_tir, te, tirx, topi
from tvm.s_tir import dlight

import tltoolkit
from tltoolkit.isa.dtypes import F16, F32
from tltoolkit.kernels.intrinsics import Tile, describe_update


def computed(compute, *shapes, dtype="float16"):
    inputs = [te.placeholder(shape, dtype, name) for shape, name in zip(shapes, "AB", strict=True)]
    return te.create_prim_func([*inputs, compute(*inputs)])


def plain(m=16, dtype="float16", acc="float32"):
    return computed(lambda a, b: topi.nn.matmul(a, b, out_dtype=acc), (m, 16), (16, 16), dtype=dtype)


def bound(**types):
    schedule = s_tir.Schedule(plain(**types))
    for loop, axis in zip(schedule.get_loops("T_matmul_NN"), ("blockIdx.x", "threadIdx.x"), strict=False):
        schedule.bind(loop, axis)
    return schedule


def ragged():
    return plain(m=17)


def bf16():
    return plain(dtype="bfloat16")


def bf16_sums():
    return bound(dtype="bfloat16", acc="bfloat16")


def int32():
    return plain(dtype="int32", acc="int32")


def fp8():
    return plain(dtype="float8_e4m3fn")


def convolution():
    return computed(lambda a, b: topi.nn.conv2d_nhwc(a, b, 1, 0, 1, "float16"), (1, 6, 6, 16), (3, 3, 16, 16))


def addition():
    return computed(topi.add, (16,), (16,))


def tensorized():
    return tltoolkit.tensorize(plain(), "sm_80", "mma")


def volta():
    return tltoolkit.tensorize(plain(), "sm_70", "mma")


def half_tensorized():
    return tvm.IRModule(
        {
            name: func.with_attr("global_symbol", name)
            for name, func in (("a", tensorized().mod["main"]), ("b", plain()))
        }
    )


def exported():
    """With a constant to fold, for which TVM builds a module of its own."""
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((16, 16), "float16"))
    with builder.function("main", [x]):
        with builder.dataflow():
            weight = relax.op.exp(relax.const([[0] * 16] * 16, "float16"))
            result = builder.emit_output(relax.op.nn.softmax(relax.op.linear(x, weight)))
        builder.emit_func_output(result)
    return builder.get()


def through_the_pass():
    """A symbolic row makes the pass lower one of its kernels itself."""
    length = te.var("length")
    functions = {
        "product": computed(topi.matmul, (64, length), (length, 64)),
        "added": computed(topi.add, (8, 8), (8, 8)),
    }
    return tltoolkit.TensorizeMatmuls("sm_90")(tvm.IRModule(functions))


def from_relax():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((16, 16), "float16"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.matmul(x, x)))
    return relax.transform.LegalizeOps()(builder.get())


def dlight_on_sm_90a():
    with tvm.target.Target({"kind": "cuda", "arch": "sm_90a", "max_shared_memory_per_block": 49152}):
        func = computed(topi.matmul, (128, 128), (128, 128))
        return dlight.ApplyDefaultSchedule(dlight.gpu.Matmul())(tvm.IRModule({"main": func}))


def refused(func, transposed):
    """Offer a 16x16x16 intrinsic in global memory, whose B is stored either way."""
    a, c = Tile((16, 16), F16, "global"), Tile((16, 16), F32, "global")
    description = describe_update(a, a, c, 16, lambda m, k: (m, k), lambda n, k: (n, k) if transposed else (k, n))
    s_tir.TensorIntrin.register("tile", description, description, override=True)
    schedule = s_tir.Schedule(func)
    rows = schedule.get_loops("T_matmul_NN")[0]
    schedule.decompose_reduction("T_matmul_NN", rows)
    schedule.tensorize(rows, "tile")


def wrong_shape():
    refused(ragged(), transposed=False)


def wrong_layout():
    refused(plain(), transposed=True)


def as_pass(name, transform):
    return tirx.transform.prim_func_pass(lambda func, _mod, _context: transform(func), opt_level=0, name=name)


TENSORIZE = as_pass("Tensorize", lambda func: tltoolkit.tensorize(func, "sm_80", "mma").mod["main"])
FORGET = as_pass("Forget", lambda _func: plain())
THROW = as_pass("Throw", lambda _func: int("<b>\x1b[2J"))
CRASH = as_pass("Crash", lambda _func: os.kill(os.getpid(), signal.SIGKILL))


def through(*passes):
    with tvm.transform.PassContext(opt_level=3):
        return tvm.transform.Sequential(passes)(tvm.IRModule({"main": plain()}))


def forgotten():
    return through(TENSORIZE, FORGET)


def throws():
    return through(TENSORIZE, THROW)


def crashes():
    return through(TENSORIZE, CRASH)


def recovers():
    try:
        return through(THROW)
    except ValueError:
        return through(TENSORIZE)


def stumbles_later():
    recovers()
    raise KeyError("unrelated")


def ending_in(last):
    lowering, *finishers = tirx.get_tir_pipeline("s_tir")
    return lambda: (tvm.transform.Sequential([lowering, last]), *finishers)


tirx.register_tir_pipeline("throwing", ending_in(THROW))
tirx.register_tir_pipeline("crashing", ending_in(CRASH))
