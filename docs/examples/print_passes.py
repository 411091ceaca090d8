"""Print what one pass changes, with a PassInstrument."""

import difflib

import tvm
from matmuls import matmul

import tltoolkit


@tvm.instrument.pass_instrument
class PrintDifference:
    def __init__(self, wanted):
        self.wanted = wanted

    def run_before_pass(self, mod, info):
        if info.name == self.wanted:
            self.before = mod.script().splitlines()

    def run_after_pass(self, mod, info):
        if info.name == self.wanted:
            for line in difflib.ndiff(self.before, mod.script().splitlines()):
                if line[0] in "+-":
                    print(line[0], line[1:].strip())


if __name__ == "__main__":
    schedule = tltoolkit.tensorize(matmul(16, 16, 16), "sm_89", path="mma")
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_89"})
    with tvm.transform.PassContext(instruments=[PrintDifference("s_tir.CompactBufferAllocation")]):
        tvm.compile(schedule.mod, target)
