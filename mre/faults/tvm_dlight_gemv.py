"""TVM 0.27: dlight's schedule for a matrix-vector product writes past an output whose length its tile does not divide.

Finding: out-of-bounds
"""

import numpy as np
import tvm
from tvm import te
from tvm.s_tir import dlight

ROWS, COLUMNS = 100, 200

x, w = te.placeholder((1, COLUMNS), "float16", "x"), te.placeholder((ROWS, COLUMNS), "float16", "w")
k = te.reduce_axis((0, COLUMNS), "k")
y = te.compute((1, ROWS), lambda i, j: te.sum(x[i, k] * w[j, k], k), name="y")
for rule in (dlight.gpu.Reduction(), dlight.gpu.GEMV()):
    with tvm.target.Target.from_device(tvm.cuda()) as target:
        module = dlight.ApplyDefaultSchedule(rule)(tvm.IRModule({"main": te.create_prim_func([x, w, y])}))
    tensors = [tvm.runtime.tensor(np.ones(list(map(int, each.shape)), np.float16), tvm.cuda()) for each in (x, w, y)]
    tvm.compile(module, target)(*tensors)
    assert (tensors[2].numpy() == COLUMNS).all()
