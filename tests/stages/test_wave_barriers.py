"""InjectWarpSync on AMD, read from the LLVM IR."""

import re

import pytest
import tvm
import tvm_ffi
from reductions import Reduction
from tvm_support import apply, script

import tltoolkit
from tltoolkit.compiler.rocm import llvm_ir
from tltoolkit.stages.inject_warp_sync import wave_size

CALLBACKS = {"tvm_callback_rocm_bitcode_path": list, "tvm_callback_rocm_link": bytearray}
BY_HAND = """
@T.prim_func
def main(G: T.Buffer((64,), "int32")):
    bx = T.launch_thread("blockIdx.x", 1)
    tx = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((32,), "int32", scope="shared")
    S[tx] = G[tx]
    T.tvm_storage_sync("shared")
    if tx < 16:
        S[tx] = S[tx] + S[tx + 16]
        T.tvm_storage_sync("warp")
        S[tx] = S[tx] + S[tx + 8]
    T.tvm_storage_sync("shared")
    G[tx] = S[0]
"""


def compiled(source, pipeline=None, **options):
    originals = {name: tvm_ffi.get_global_func(name) for name in CALLBACKS}
    target = tvm.target.Target({"kind": "rocm", **options}, host="llvm")
    try:
        for name, stand_in in CALLBACKS.items():
            tvm_ffi.register_global_func(name, stand_in, override=True)
        mod = getattr(source, "mod", source)
        return tvm.compile(mod, target, tir_pipeline=pipeline or tltoolkit.pipeline()).mod.imports[0]
    finally:
        for name, original in originals.items():
            tvm_ffi.register_global_func(name, original, override=True)


def steps(llvm):
    """A letter for each load and store of shared memory, wave barrier, and barrier of the block."""
    letters = {"load": "l", "store": "s", "wave.barrier": "w", "s.barrier": "b"}
    found = re.findall(r"\b(load|store) .*addrspace\(3\)|call void @llvm.amdgcn.(\w+.barrier)", llvm)
    return "".join(letters[access or barrier] for access, barrier in found)


@pytest.mark.parametrize(("processor", "lanes", "count"), [("gfx1100", 32, 5), ("gfx1100", 64, 6), ("gfx942", 64, 6)])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_barrier_follows_each_in_wave_load_and_store(processor, lanes, count, dtype):
    kernel = compiled(Reduction(128, 1, False, "sum", dtype).schedule(), mcpu=processor, thread_warp_size=lanes)
    assert f"b{'llwsw' * count}b" in steps(kernel.inspect_source("llvm"))


def test_without_the_barrier_llvm_loads_before_the_store_that_it_needs():
    stock, ours = (compiled(script(BY_HAND), each, mcpu="gfx942").inspect_source("llvm") for each in ("tirx", None))
    assert (steps(stock).split("b")[1], steps(ours).split("b")[1]) == ("llls", "llswlls")


@pytest.mark.parametrize(
    "options", [("gfx90a", []), ("gfx1030", []), ("gfx1100", ["+wavefrontsize64"]), ("gfx1201", [])]
)
def test_the_size_of_a_wave_is_that_of_llvm(options):
    assembly = compiled(script(BY_HAND), mcpu=options[0], mattr=options[1]).inspect_source("asm")
    assert re.search(r"\.wavefront_size: (\d+)", assembly)[1] == str(wave_size(*options))


def test_a_shuffle_across_two_waves_is_refused():
    schedule = Reduction(64, 1, False, "sum", "float32").schedule()
    assert "bpermute" in compiled(schedule, mcpu="gfx942").inspect_source("llvm")
    with pytest.raises(tltoolkit.InputError, match="set the target's thread_warp_size to 32"):
        compiled(schedule, mcpu="gfx1100")


def test_a_second_run_changes_nothing():
    func = script(BY_HAND).with_attr("target", tvm.target.Target({"kind": "rocm", "mcpu": "gfx942"}))
    once = apply(tltoolkit.InjectWarpSync(), func)
    assert not once.same_as(func) and apply(tltoolkit.InjectWarpSync(), once).same_as(once)


def test_reading_the_llvm_ir_leaves_the_process_alone():
    before = [tvm_ffi.get_global_func(name) for name in CALLBACKS]
    assert "w" in steps(llvm_ir(script(BY_HAND), "gfx1100"))
    assert all(tvm_ffi.get_global_func(name).same_as(each) for name, each in zip(CALLBACKS, before, strict=True))
