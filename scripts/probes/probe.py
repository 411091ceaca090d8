"""What every probe has: a frame of PTX, inputs that never change, and a launch."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tltoolkit.evidence.launch import Argument, Launch, LaunchPlan, Matrix, TensorMapSpec
from tltoolkit.isa.arrays import Array, numpy_dtype

STORAGE = {"f16": "float16", "bf16": "bfloat16", "tf32": "float32", "f32": "float32", "f64": "float64"}
STORAGE |= {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "s8": "int8", "u8": "uint8", "s32": "int32"}

_FRAME = """.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 pool[];
.visible .entry probe(.param .u64 source, .param .u64 target{map}) {{
.reg .b64 %in, %out, %at, %d<8>;
.reg .b32 %t, %pool, %i, %r<256>;
.reg .b16 %h<8>;
.reg .pred %first, %more, %p<8>;
ld.param.u64 %in, [source];
ld.param.u64 %out, [target];
mov.u32 %t, %tid.x;
mov.u32 %pool, pool;
setp.eq.u32 %first, %t, 0;
{body}
ret;
}}
"""


@dataclass(frozen=True)
class Probe:
    name: str
    body: str
    source: Array
    output_bytes: int
    threads: int = 32
    shared_bytes: int = 0
    blocks: int = 1
    """They form one cluster."""
    tensor_map: TensorMapSpec | None = None
    float_result: str | None = None
    """The output's type, if it may hold NaNs, whose bits are not compared."""
    map_arguments: Mapping[str, Any] | None = None
    """A tensor map that a plan cannot describe: `buffer`, and the rest as `Device` encodes them."""
    may_be_optimised: bool = True

    @property
    def ptx(self) -> str:
        has_map = self.tensor_map or self.map_arguments
        return _FRAME.format(map=", .param .align 64 .b8 map[128]" if has_map else "", body=self.body)

    @property
    def plan(self) -> LaunchPlan:
        dtype = f"uint{8 * self.source.itemsize}" if self.tensor_map else "uint8"
        sizes = {"source": self.source.nbytes, "target": self.output_bytes}
        buffers = tuple(Matrix(name, (size // np.dtype(dtype).itemsize,), dtype) for name, size in sizes.items())
        maps = (self.tensor_map,) if self.tensor_map else ()
        arguments = (Argument("source"), Argument("target"), *(Argument(tensor_map=0) for _ in maps))
        grid = self.blocks, 1, 1
        return LaunchPlan(
            buffers, (), (Launch("probe", grid, (self.threads, 1, 1), grid, self.shared_bytes, arguments, maps),)
        )

    @property
    def input(self) -> Array:
        return self.source.view(np.uint8).ravel().view(self.plan.buffers[0].dtype)

    @property
    def fingerprint(self) -> str:
        launch = json.dumps(self.plan.to_json()) + (json.dumps(self.map_arguments) if self.map_arguments else "")
        return hashlib.sha256(f"{self.ptx}{launch}".encode() + self.source.tobytes()).hexdigest()[:16]


def noise(seed: str, count: int, dtype: str = "uint8") -> Array:
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(count * np.dtype(dtype).itemsize), dtype)


def small(seed: str, size_bytes: int, type_name: str) -> Array:
    """Bytes that hold whole numbers from -3 to 3, whose sums every accumulator keeps exactly."""
    dtype = numpy_dtype(STORAGE[type_name])
    return (noise(seed, size_bytes // dtype.itemsize).astype(np.int8) % 7 - 3).astype(dtype).view(np.uint8)


def vector(first: int, count: int) -> str:
    return "{" + ", ".join(f"%r{first + each}" for each in range(count)) + "}"


def move_registers(direction: str, first: int, count: int, threads: int, offset: int = 0) -> str:
    """Load registers from the input, or store them to the output: all threads' first, then their second, and so on."""
    lines = [f"mad.wide.u32 %at, %t, 4, {'%in' if direction == 'ld' else '%out'};"]
    for each in range(count):
        operands = f"%r{first + each}", f"[%at+{offset + 4 * threads * each}]"
        lines.append(f"{direction}.global.b32 {', '.join(operands[:: 1 if direction == 'ld' else -1])};")
    return "\n".join(lines) + "\n"


def move_pool(direction: str, size_bytes: int, threads: int) -> str:
    """Fill shared memory from the input, clear it, or write it to the output, between barriers."""
    step = {
        "fill": "ld.global.b32 %r255, [%at]; st.shared.b32 [%r254], %r255;",
        "clear": "st.shared.b32 [%r254], 0;",
        "dump": "ld.shared.b32 %r255, [%r254]; st.global.b32 [%at], %r255;",
    }[direction]
    return f"""bar.sync 0;
shl.b32 %i, %t, 2;
{direction}: mad.wide.u32 %at, %i, 1, {"%out" if direction == "dump" else "%in"};
add.u32 %r254, %pool, %i;
{step}
add.u32 %i, %i, {4 * threads};
setp.lt.u32 %more, %i, {size_bytes};
@%more bra {direction};
fence.proxy.async;
bar.sync 0;
"""


def expand(patterns: str) -> list[str]:
    """`a.{b,c}` is `a.b` and `a.c`."""
    choices = ([each.split(",") for each in re.split("[{}]", pattern)] for pattern in patterns.split())
    return ["".join(parts) for each in choices for parts in product(*each)]


def bits_of(name: str) -> int:
    digits = 8 if name.startswith("e") else int(re.findall(r"\d+", name)[0])
    return digits * (2 if name.endswith("x2") else 1)
