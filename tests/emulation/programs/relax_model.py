"""A small Relax model on tvm.cuda(), held against TVM's CPU target. With an argument, an f16 product that overruns."""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn


class Sound(nn.Module):
    def __init__(self):
        self.up, self.down = nn.Linear(64, 48), nn.Linear(48, 16)

    def forward(self, x: nn.Tensor):
        return nn.op.softmax(self.down(nn.op.silu(self.up(x))))


class Overruns(nn.Module):
    def __init__(self):
        self.only = nn.Linear(200, 100, bias=False, dtype="float16")

    def forward(self, x: nn.Tensor):
        return self.only(x)


model, shape, dtype = (Overruns(), [1, 200], "float16") if sys.argv[1:] else (Sound(), [8, 64], "float32")
module, weights = model.export_tvm({"forward": {"x": nn.spec.Tensor(shape, dtype)}})
module = relax.transform.FuseTransposeMatmul()(module)
rng = np.random.default_rng(0)
arrays = [rng.normal(size=list(map(int, each))).astype(dtype) / 4 for each in (shape, *(w.shape for _, w in weights))]


def result(target, device):
    machine = relax.VirtualMachine(tvm.compile(module, target), device)
    return machine["forward"](*(tvm.runtime.tensor(each, device) for each in arrays)).numpy()


on_gpu = result(tvm.target.Target.from_device(tvm.cuda()), tvm.cuda())
np.testing.assert_allclose(on_gpu, result("llvm", tvm.cpu()), atol=1e-5 if dtype == "float32" else 0.1)
print("equal on", tvm.cuda().compute_version)
