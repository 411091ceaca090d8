"""What TVM's API does today."""

import os
from unittest import mock

import tvm
from matmuls import matmul
from tvm import te

import tltoolkit


def old_schedule():
    source = te.placeholder((16,))
    return te.create_schedule(te.compute((16,), lambda i: source[i]).op)


def old_target():
    return tvm.compile(matmul(), tvm.target.Target("cuda -arch=sm_89"))


def imported_source():
    schedule = tltoolkit.tensorize(matmul(16, 16, 16), "sm_89", path="wmma")
    with mock.patch.dict(os.environ, TVM_COMPILE_FORCE_FALLBACK="1"):  # behave as if there were no driver
        executable = tvm.compile(schedule.mod, tvm.target.Target({"kind": "cuda", "arch": "sm_89"}))
    (imported,) = executable.mod.imports
    assert imported.inspect_source("ptx") == ""
    return tltoolkit.Kernel.compile(imported.inspect_source(), "sm_89")


def wmma_on_nvptx():
    schedule = tltoolkit.tensorize(matmul(16, 16, 16), "sm_80", path="wmma")
    return tvm.compile(schedule.mod, tvm.target.Target({"kind": "nvptx", "mcpu": "sm_80"}))


def mma_on_nvptx():
    schedule = tltoolkit.tensorize(matmul(16, 16, 16), "sm_80", path="mma")
    return tvm.compile(schedule.mod, tvm.target.Target({"kind": "nvptx", "mcpu": "sm_80"}))
