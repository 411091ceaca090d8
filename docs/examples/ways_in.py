"""The ways in which stock TVM reaches the Tensor Cores without a schedule of the user's own."""

from matmuls import cuda_target, matmul
from tvm import relax
from tvm.s_tir import meta_schedule


def relax_default_pipeline():
    a, b = (relax.Var(name, relax.TensorType((128, 128), "float16")) for name in "ab")
    model = relax.BlockBuilder()
    with model.function("main", [a, b]):
        model.emit_func_output(model.emit(relax.op.matmul(a, b, out_dtype="float32")))
    lowered = relax.get_default_pipeline(cuda_target("sm_89"))(model.get())  # as tvm.compile does
    return lowered["matmul"]


def meta_schedule_candidate():
    context = meta_schedule.TuneContext(
        matmul(32, 32, 32),
        target=cuda_target("sm_89", max_threads_per_block=1024),
        space_generator="post-order-apply",
        search_strategy="replay-trace",
        rand_state=1,
        num_threads=1,
    )
    outlines = context.generate_design_space()
    assert all("wmma_sync" in each.mod.script() for each in outlines)
    context.pre_tuning(max_trials=1, num_trials_per_iter=1, design_spaces=outlines)
    (candidate,) = context.generate_measure_candidates()  # tuning would now time it on a GPU
    return candidate.sch
