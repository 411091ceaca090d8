"""TMA through the tensor maps that a launch plan cannot describe, and which maps the driver refuses."""

import random
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from math import prod
from operator import mul
from typing import Any

from probes.copies import FINISH_STORE, MBARRIER, POOL_BYTES, SIGNALLED, counting, loading
from probes.forms import values
from probes.probe import Probe, bits_of, move_pool
from tltoolkit.isa.arrays import Array

_START = "mov.b64 %d0, map;\ncvta.param.u64 %d0, %d0;\n"


def _vector(numbers: Sequence[int]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"


def _probe(
    mode: str,
    dtype: str,
    dims: Sequence[int],
    at: Sequence[int],
    offsets: Sequence[int] = (),
    source: Array | None = None,
    **options: Any,
) -> Probe:
    """`mode` is load, store or a reduction."""
    size, rank, is_im2col = bits_of(dtype.removesuffix(".ftz")) // 8, len(dims), "pixels" in options
    pitch = options.get("interleave") or size
    strides = list(accumulate(dims[:-1], mul, initial=pitch))[1:]
    arguments = {
        "buffer": "source" if mode == "load" else "target",
        "dtype": dtype,
        "dims": dims,
        "strides": strides,
        **options,
    }
    name, tensor = f"TMA {mode} at {at} {offsets} through {arguments}", f"[%d0, {_vector(at)}]"
    if mode == "load":
        steps = options.get("element_strides", [1] * rank)
        box = (options["channels"], options["pixels"]) if is_im2col else options["box"]
        counts = [1 if options.get("interleave") else box[0], box[1]]
        if not is_im2col:  # the hardware ignores the first step, or in an interleaved tensor the box of slices
            counts = [-(-extent // step) for extent, step in zip(box, steps, strict=True)]
            counts[-2 if options.get("interleave") else 0] = 1 if options.get("interleave") else box[0]
        copy = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global{'.im2col' * is_im2col}.{SIGNALLED}"
        body = loading(
            f"{copy} [%pool], {tensor}, {MBARRIER}{f', {_vector(offsets)}' * is_im2col}", prod(counts) * pitch
        )
        source = counting(prod(dims) * pitch // size, size) if source is None else source
        return Probe(name, _START + body, source, POOL_BYTES, 32, POOL_BYTES + 8, map_arguments=arguments)
    form, layout = f"async.bulk.tensor.{rank}d.global.shared::cta", ".im2col_no_offs" * is_im2col
    store = f"@%first cp.{form}{layout}.bulk_group {tensor}, [%pool];\n{FINISH_STORE}\n"
    if mode != "store":
        store += (
            f"@%first cp.reduce.{form}.{mode}{layout}.bulk_group {tensor}, [%pool+{POOL_BYTES // 2}];\n{FINISH_STORE}"
        )
    source = counting(POOL_BYTES // size, size) if source is None else source
    body = _START + move_pool("fill", POOL_BYTES, 32) + store
    nans = "f64" if dtype == "f64" else None
    return Probe(name, body, source, prod(dims) * pitch, 32, POOL_BYTES, float_result=nans, map_arguments=arguments)


def _awkward(dtype: str) -> Array:
    scalar = dtype.removesuffix(".ftz").replace("tf32", "f32")
    return values(f"map of {dtype}", scalar, POOL_BYTES // 8)


def _typed() -> Iterator[Probe]:
    for dtype in ("f16", "bf16", "f32", "f32.ftz", "f64", "tf32", "tf32.ftz"):
        row = 1024 // bits_of(dtype.removesuffix(".ftz"))
        tensor: dict[str, Any] = {"source": _awkward(dtype), "box": (row, 8)}
        yield _probe("load", dtype, (row, 16), (0, 0), source=tensor["source"], box=(row, 16))
        yield _probe("load", dtype, (row, 16), (row // 2, 12), nan_fill=True, **tensor)
        for mode in ("store", "add", *("min", "max") * (row == 64)):
            yield _probe(mode, dtype, (row, 8), (0, 0), **tensor)


def _im2col() -> Iterator[Probe]:
    def corners(lower: Sequence[int], upper: Sequence[int], channels: int, pixels: int) -> dict[str, Any]:
        return {"lower_corner": lower, "upper_corner": upper, "channels": channels, "pixels": pixels}

    image = 16, 5, 4, 3
    yield _probe("load", "u16", image, (0, -1, -1, 0), (0, 0), **corners((-1, -1), (-1, -1), 16, 40))
    yield _probe("load", "u16", image, (8, 2, 1, 0), (2, 1), **corners((-1, 0), (-1, -2), 8, 64))
    yield _probe("load", "u16", image, (8, 1, 2, 2), (1, 2), **corners((0, -2), (1, 0), 16, 48), swizzle=32)
    yield _probe(
        "load",
        "f16",
        image,
        (0, 1, 0, 1),
        (1, 1),
        **corners((-1, -1), (0, 0), 16, 32),
        element_strides=(1, 2, 3, 1),
        nan_fill=True,
    )
    yield _probe(
        "load", "u16", image, (0, 0, 0, 0), (0, 0), **corners((0, 0), (0, 0), 16, 50), element_strides=(1, 1, 1, 2)
    )
    yield _probe("load", "u32", (32, 9, 4), (0, 3, 1), (2,), **corners((-2,), (-1,), 32, 16), swizzle=128)
    yield _probe(
        "load", "u8", (32, 3, 4, 2, 2), (16, 1, 2, 0, 0), (1, 0, 1), **corners((-1, 0, -1), (0, -1, 0), 16, 64)
    )
    yield _probe("store", "u16", image, (0, 2, 1, 0), **corners((0, 0), (0, 0), 16, 40))
    yield _probe("store", "u16", image, (8, 1, 1, 1), **corners((1, 0), (-1, -1), 8, 30))
    yield _probe("add", "u32", (8, 9, 4), (0, 3, 1), **corners((0,), (0,), 8, 20), swizzle=32)


def probes() -> Iterator[Probe]:
    yield from _typed()
    yield from _im2col()
    for mode in ("load", "store"):
        yield _probe(mode, "u16", (32, 20, 6), (8, 3, 1), box=(16, 11, 6), element_strides=(1, 3, 2))
        yield _probe(mode, "u16", (32, 20), (0, 2), box=(16, 8), element_strides=(2, 1))
        for (interleave, swizzle), at in product(((16, 0), (16, 32), (16, 128), (32, 32)), ((0, 0, 0), (5, 2, 1))):
            yield _probe(mode, "u16", (10, 4, 3), at, box=(8, 3, 2), interleave=interleave, swizzle=swizzle)
    yield _probe("load", "u32", (10, 4, 3), (-1, 0, 1), box=(8, 3, 2), interleave=16, element_strides=(2, 1, 1))
    yield _probe("load", "u32", (6, 4, 3, 3), (1, 2, 1, 0), box=(4, 3, 2, 2), interleave=16, swizzle=128)
    yield _probe("load", "u8", (3, 3, 3, 2, 2), (0, 1, 1, 1, 0), box=(16, 2, 2, 2, 1), interleave=32, swizzle=64)
    im2col: dict[str, Any] = {"lower_corner": (-1, 0), "upper_corner": (-1, -1), "pixels": 24}
    yield _probe("load", "u16", (5, 4, 3, 2), (1, 0, 1, 0), (1, 1), channels=8, interleave=16, **im2col)
    yield _probe("load", "u16", (5, 4, 3, 2), (1, 0, 1, 0), (2, 0), channels=16, interleave=32, swizzle=32, **im2col)


def encodings() -> Iterator[dict[str, Any]]:
    """Arguments on both sides of each of the driver's limits. `offset` is that of the address from an aligned one."""
    for seed in range(600):
        rng = random.Random(seed)

        def mostly(usual: Sequence[Any], rare: Sequence[Any], rng: random.Random = rng) -> Any:
            return rng.choice(rare if rng.random() < 0.06 else usual)

        rank, is_im2col = mostly((3, 4, 5), (1, 2)), seed % 3 == 0
        arguments = {
            "dtype": rng.choice(("u8", "f16", "s32", "tf32", "f64")),
            "offset": mostly((0, 32), (8, 16)),
            "dims": [mostly((5, 64), (0, 1, 2**32, 2**32 + 1)) for _ in range(rank)],
            "strides": [mostly((512, 4096), (0, 8, 16, 2**40 - 32, 2**40)) for _ in range(rank - 1)],
            "element_strides": [mostly((1, 2), (0, 8, 9)) for _ in range(rank)],
            "interleave": rng.choice((0, 0, 0, 16, 32)),
            "swizzle": rng.choice((0, 0, 32, 64, 128)),
            "nan_fill": rng.random() < 0.15,
        }
        if is_im2col:
            for name in ("lower_corner", "upper_corner"):
                arguments[name] = [
                    mostly((-1, 0, 1), (-129, -17, -16, -6, 15, 16, 128)) for _ in range(max(rank - 2, 0))
                ]
            arguments |= {"channels": mostly((8, 16), (0, 3, 256, 257)), "pixels": mostly((8, 64), (0, 1024, 1025))}
        else:
            arguments["box"] = [mostly((8, 16) if axis == 0 else (1, 4), (0, 3, 256, 257)) for axis in range(rank)]
        yield arguments
