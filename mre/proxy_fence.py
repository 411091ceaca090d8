"""Threads fill shared memory and wgmma reads it. Stock TVM puts a barrier between them, but no proxy fence."""

import sys

import numpy as np
from tvm import te

import tltoolkit
from tltoolkit.ptx import find, parse

a, b = te.placeholder((64, 16), "float16", name="A"), te.placeholder((64, 16), "float16", name="B")
k = te.reduce_axis((0, 16))
c = te.compute((64, 64), lambda i, j: te.sum(a[i, k].astype("float32") * b[j, k].astype("float32"), k), name="C")
subject = tltoolkit.tensorize(te.create_prim_func([a, b, c]), "sm_90a", path="wgmma")


def sides() -> dict[str, tltoolkit.Kernel]:
    return {
        "faulty": tltoolkit.build(subject, "sm_90a", tir_pipeline="s_tir"),
        "fixed": tltoolkit.build(subject, "sm_90a"),
    }


if __name__ == "__main__":
    steps, rules, is_right = {}, {}, {}
    left, right = np.random.default_rng(0).integers(-3, 4, (2, 64, 16)).astype(np.float16)
    for side, kernel in sides().items():
        found = find(parse(kernel.ptx), "st.shared", "fence.proxy.async", "bar.sync", "wgmma.mma_async")
        mnemonics = [each.mnemonic for each in found]
        multiply = mnemonics.index("wgmma")
        last_store = max(index for index in range(multiply) if mnemonics[index] == "st")
        steps[side] = mnemonics[last_store : multiply + 1]
        print(side, *(f"{each.line:>6}  {each.text[:90]}" for each in found[last_store : multiply + 1]), sep="\n")
        run = tltoolkit.simulate(
            kernel, [left, right, np.zeros((64, 64), np.float32)], grid=1, block=128, shared_bytes=65536
        )
        rules[side], is_right[side] = {each.rule for each in run.findings}, (run.buffers[2] == left @ right.T).all()
        print("on the CPU:", run.findings[0] if run.findings else f"no finding; right values: {is_right[side]}")
    holds = steps == {"faulty": ["st", "bar", "wgmma"], "fixed": ["st", "fence", "bar", "wgmma"]}
    sys.exit(
        0 if holds and rules == {"faulty": {"proxy-fence"}, "fixed": set()} and is_right["fixed"] else "no longer true"
    )
