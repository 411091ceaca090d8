"""TileLang. Its own host code checks the arguments, works out the launch and calls the stand-in driver."""

import ctypes
import hashlib
import importlib
import inspect
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tltoolkit.emulation import records, timing
from tltoolkit.emulation.driver import modules
from tltoolkit.emulation.driver.runtime import host_code
from tltoolkit.emulation.frameworks import tilelang_shared
from tltoolkit.emulation.pytorch.placement import view_of
from tltoolkit.emulation.seams import Framework, around, replace
from tltoolkit.emulation.settings import home, settings

_TESTED = ("0.1.16",)
_BACK_END = "tvm_ffi"
_tuning = threading.local()


def serve(tilelang: Any) -> None:
    def part(name: str) -> Any:
        return importlib.import_module(f"tilelang.{name}")

    with Framework("TileLang", tilelang.__version__, _TESTED).seams():
        around(part("contrib.nvcc"), "compile_cuda", _compile)
        replace(part("cuda.backend"), "_cuda_compiler_module", _only_nvcc(part("cuda.backend")._cuda_compiler_module))
        around(part("backend.module").BackendModule, "resolve_execution_backend", _resolve_back_end)
        around(part("ir"), "set_stmt_span", partial(_set_line, f"{Path(tilelang.__file__).parent}/"))
        around(part("cache.kernel_cache").KernelCache, "_generate_key", partial(_key_with_lines, tilelang))
        around(tilelang.transform, "MergeSharedMemoryAllocations", tilelang_shared.noting_buffers)
        for back_end in part("cuda.execution_backend").CUDA_EXECUTION_BACKENDS:
            # Outputs are then allocated in Python, where PyTorch is served.
            object.__setattr__(back_end, "supports_callee_allocated_outputs", False)
        adapter = part("jit.adapter.tvm_ffi").TVMFFIKernelAdapter
        replace(adapter, "_call_on_device", _call)
        replace(
            part("carver.arch.driver.cuda_driver"), "_load_cudart", lambda: ctypes.CDLL(str(home() / "libcuda.so.1"))
        )
        around(part("autotuner.tuner").AutoTuner, "run", _tune)
        around(part("autotuner.tuner").AutoTuner, "_benchmark_target", _try)
        _replace_everywhere(part("profiler.bench").do_bench, _bench)
        around(part("profiler").Profiler, "do_bench", _profile)


def _resolve_back_end(resolve: Callable[..., Any], backend: Any, requested: str | None, target: Any) -> Any:
    if backend.name != "cuda":
        if backend.name == "cutedsl":
            records.refuse("TileLang's CuTeDSL back end")
        return resolve(backend, requested, target)
    if requested in ("cython", "nvrtc"):
        records.note(f"TileLang's {requested} back end was asked for, and its {_BACK_END} back end ran instead")
        requested = _BACK_END
    return resolve(backend, requested, target)


def _set_line(library: str, set_span: Callable[..., None], statement: Any, span: Any) -> None:
    """A statement of TileLang's own macros gets no line, and so takes that of the user's call."""
    if not str(span.source_name.name).startswith(library):
        set_span(statement, span)


def _key_with_lines(
    tilelang: Any, generate: Callable[..., str], cache: Any, func: Any, *rest: Any, **options: Any
) -> str:
    """TileLang's key ignores where the source stands, so a cached kernel would name the lines of an older file."""
    tirx, nodes = tilelang.tvm.tirx, list[Any]()
    tirx.stmt_functor.post_order_visit(func.body, nodes.append)
    spans = filter(None, (tilelang.ir.get_stmt_span(each) for each in nodes if isinstance(each, tirx.Stmt)))
    places = [(str(span.source_name.name), int(span.line)) for span in spans]
    return hashlib.sha256(repr((generate(cache, func, *rest, **options), places)).encode()).hexdigest()


def _only_nvcc(choose: Callable[..., Any]) -> Callable[..., Any]:
    def compiler(_back_end: str = _BACK_END, pass_config: Any = None) -> Any:
        if str(dict(pass_config or {}).get("tl.cuda_compiler", "nvcc")) == "nvrtc":
            records.note("TileLang was asked to compile with NVRTC, and nvcc compiled instead")
            pass_config = None
        return choose(_BACK_END, pass_config)

    return compiler


def _compile(compile_cuda: Callable[..., bytearray], *arguments: Any, **options: Any) -> bytearray:
    """nvcc runs in two steps, so that the PTX is kept."""
    call = inspect.signature(compile_cuda).bind(*arguments, **options)
    call.apply_defaults()
    code, kind, arch = (call.arguments[name] for name in ("code", "target_format", "arch"))
    if kind == "ptx" or not isinstance(arch, list) or call.arguments["path_target"]:
        return compile_cuda(*arguments, **options)
    named, shared = tilelang_shared.with_symbols(code)
    virtual = [f"-arch={arch[-1].partition(',')[0].rpartition('=')[2]}"]
    ptx = bytes(compile_cuda(**call.arguments | {"code": named, "target_format": "ptx", "arch": virtual}))
    flags = [each for each in call.arguments["options"] or () if each.startswith("--ptxas-options")]
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx)
        nvcc = sys.modules[compile_cuda.__module__].get_nvcc_compiler()
        command = [nvcc, f"--{kind}", "-lineinfo", *arch, *flags, "-o", "kernel.bin", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise RuntimeError(f"{code}\nCompilation error:\n{done.stdout}{done.stderr}")
        binary = Path(folder, "kernel.bin").read_bytes()
    modules.remember(binary, ptx.decode(errors="replace"), code, shared)
    return bytearray(binary)


def _call(adapter: Any, executable: Callable[..., Any], _device: object, *arguments: Any) -> Any:
    __tracebackhide__ = True
    function = adapter.prim_func
    names = [getattr(function.buffer_map.get(each), "name", "") for each in function.params]
    views = zip(names, map(view_of, arguments), strict=False)
    with host_code(view._replace(name=name) for name, view in views if view):
        return executable(*arguments)


def _tune(run: Callable[..., Any], tuner: Any, *arguments: Any, **options: Any) -> Any:
    """The executor is slower than the tuner's timeout allows for."""
    if (most := settings().configurations) is not None and isinstance(tuner.configs, list):
        for _ in tuner.configs[most:]:
            records.add(records.CONFIGURATION_LEFT_OUT)
        tuner.configs = tuner.configs[:most]
    call = inspect.signature(run).bind(tuner, *arguments, **options)
    call.arguments["timeout"] = 0
    return run(*call.args, **call.kwargs)


def _try(benchmark: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    _tuning.must_launch = True
    try:
        return benchmark(*arguments, **options)
    finally:
        _tuning.must_launch = False


def _profile(bench: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Only the tuner's call goes on to make inputs."""
    if getattr(_tuning, "must_launch", False):
        return bench(*arguments, **options)
    return timing.in_place_of(bench, *arguments, **options)


def _bench(bench: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The tuner's first benchmark of a configuration is its kernel, which may not have run yet."""
    if getattr(_tuning, "must_launch", False):
        _tuning.must_launch = False
        inspect.signature(bench).bind(*arguments, **options).arguments["fn"]()
        return timing.unmeasured()
    return timing.in_place_of(bench, *arguments, **options)


def _replace_everywhere(original: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    """TileLang's modules have imported it by name."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tilelang" and vars(module).get(original.__name__) is original:
            around(module, original.__name__, wrapper)
