"""Every form of mma, wmma and wgmma in the table, their sparse forms, and ldmatrix and stmatrix."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from probes.probe import Probe, bits_of, expand, move_pool, move_registers, noise, small, vector
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.instructions import INSTRUCTIONS, TensorInstruction, TensorPath
from tltoolkit.isa.layouts import Layout

_POOL_BYTES = 32768
_SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}


def _mma(each: TensorInstruction, opcode: str, a_type: str) -> Probe:
    copies = 4 if each.is_volta_mma else 1
    sizes = (each.m * each.k * each.dtype.bytes, each.n * each.k * each.dtype.bytes, each.m * each.n * each.acc.bytes)
    a, b, c = (copies * size // 128 for size in sizes)
    types = (a_type, each.dtype.name, each.acc.name)
    source = np.concatenate([small(f"{opcode}{at}", 128 * count, types[at]) for at, count in enumerate((a, b, c))])
    body = f"{opcode} {vector(100, c)}, {vector(0, a)}, {vector(a, b)}, {vector(a + b, c)};\n"
    return Probe(
        opcode, move_registers("ld", 0, a + b + c, 32) + body + move_registers("st", 100, c, 32), source, 128 * c
    )


def _wmma(each: TensorInstruction, layout: Layout) -> Probe:
    """Its fragments are opaque, so the matrices come from memory and go back there."""
    opcode, (first, second), pitch = each.opcode(layout), layout.split("."), 48
    sizes = (each.m * each.k * each.dtype.bytes, each.n * each.k * each.dtype.bytes, each.m * each.n * each.acc.bytes)
    a, b, c = (8 if each.dtype.name == "f16" and at < 2 else size // 128 for at, size in enumerate(sizes))
    source = np.concatenate(
        [small(f"{opcode}{at}", 6144, name.name) for at, name in enumerate((each.dtype, each.dtype, each.acc))]
    )
    form = f"sync.aligned.{{}}.{each.shape_name}.global"
    body = f"""wmma.load.a.{form.format(first)}.{each.dtype} {vector(0, a)}, [%in], {pitch};
wmma.load.b.{form.format(second)}.{each.dtype} {vector(10, b)}, [%in+6144], {pitch};
wmma.load.c.{form.format(first)}.{each.acc} {vector(20, c)}, [%in+12288], {pitch};
{opcode} {vector(30, c)}, {vector(0, a)}, {vector(10, b)}, {vector(20, c)};
wmma.store.d.{form.format(second)}.{each.acc} [%out], {vector(30, c)};"""
    return Probe(opcode, body, source, sizes[2])


def _wgmma(each: TensorInstruction, swizzle: int, variant: str = "") -> Probe:
    """The strides are all different and the pool is all noise, so that any mix-up of them shows."""
    name, c = f"{each.opcode()} swizzle {swizzle} {variant}".strip(), each.n * each.acc.bytes // 8
    pitch, is_transposed = 8 * (swizzle or 16), "transposed" in variant
    leading, stride = (3 * pitch, pitch) if each.n > 64 else (5 * pitch, 2 * pitch)
    fields = leading >> 4 << 16 | stride >> 4 << 32 | _SWIZZLE_CODES[swizzle] << 62 | ("based" in variant) * 3 << 49
    start = 32 * ("along K" in variant) + 384 * ("based" in variant or "shifted" in variant)
    source = [small(name, _POOL_BYTES + 512 * 4, each.dtype.name), small(f"{name}c", 512 * c, each.acc.name)]
    a = vector(0, 4) if "registers" in variant else "%d0"
    flags = "" if each.dtype.is_integer else ", -1, 1" if "negated" in variant else ", 1, 1"
    if each.dtype.bits == 16:
        flags += f", {int(is_transposed)}" * (1 if "registers" in variant else 2)
    body = f"""{move_pool("fill", _POOL_BYTES, 128)}{move_registers("ld", 0, 4 + c, 128, _POOL_BYTES)}
add.u32 %i, %pool, {start}; bfe.u32 %i, %i, 4, 14; cvt.u64.u32 %d1, %i; or.b64 %d1, %d1, {fields:#x};
add.u64 %d0, %d1, 64;
setp.eq.u32 %p0, {int("overwriting" in variant)}, 0;
wgmma.fence.sync.aligned;
{each.opcode()} {vector(4, c)}, {a}, %d1, %p0{flags};
wgmma.commit_group.sync.aligned;
wgmma.wait_group.sync.aligned 0;
{move_registers("st", 4, c, 128)}"""
    return Probe(name, body, np.concatenate(source), 512 * c, 128, _POOL_BYTES)


def _core_matrices(mnemonic: str, count: int, transposition: str) -> Probe:
    opcode = f"{mnemonic}.sync.aligned.m8n8.x{count}{transposition}.shared.b16"
    rows = "mul.lo.u32 %i, %t, 11; and.b32 %i, %i, 31; mad.lo.u32 %r9, %i, 16, %pool;\n"
    if mnemonic == "ldmatrix":
        body = f"{move_pool('fill', 512, 32)}{rows}{opcode} {vector(0, count)}, [%r9];\n"
        body += move_registers("st", 0, count, 32)
        return Probe(opcode, body, noise(opcode, 512), 128 * count, shared_bytes=512)
    body = (
        f"{move_pool('clear', 512, 32)}{move_registers('ld', 0, count, 32)}{rows}{opcode} [%r9], {vector(0, count)};\n"
    )
    return Probe(opcode, body + move_pool("dump", 512, 32), noise(opcode, 512), 512, shared_bytes=512)


def _untabled() -> Iterator[Probe]:
    """Forms that the executor runs and our kernels do not use."""
    for shape, a, b, c in (("m8n8k32", 1, 1, 2), ("m16n8k64", 4, 2, 4)):
        opcode = f"mma.sync.aligned.{shape}.row.col.s32.s4.u4.s32"
        body = f"{opcode} {vector(100, c)}, {vector(0, a)}, {vector(a, b)}, {vector(a + b, c)};\n"
        body = move_registers("ld", 0, a + b + c, 32) + body + move_registers("st", 100, c, 32)
        yield Probe(opcode, body, noise(opcode, 128 * (a + b + c)), 128 * c)
    opcode = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
    body = f"""mad.wide.u32 %at, %t, 32, %in;
ld.global.v2.b64 {{%d0, %d1}}, [%at]; ld.global.v2.b64 {{%d2, %d3}}, [%at+16];
{opcode} {{%d4, %d5}}, {{%d0}}, {{%d1}}, {{%d2, %d3}};
mad.wide.u32 %at, %t, 16, %out; st.global.v2.b64 [%at], {{%d4, %d5}};"""
    yield Probe(opcode, body, small(opcode, 1024, "f64"), 512)


def _metadata(name: str, threads: int, type_name: str) -> Array:
    """Each nibble names two of four places in rising order, or for tf32 one of two."""
    valid = np.array([4, 14] if type_name == "tf32" else [4, 8, 9, 12, 13, 14], np.uint8)
    nibbles = valid[noise(f"{name} metadata", 8 * threads) % len(valid)]
    return np.asarray(nibbles[0::2] | nibbles[1::2] << 4)


def _factors(seed: str, size_bytes: int, type_name: str) -> Array:
    return noise(seed, size_bytes) if type_name.endswith("4") else small(seed, size_bytes, type_name)


def _sparse_mma() -> Iterator[Probe]:
    forms = "{16,32}.{f32.f16,f16.f16,f32.bf16} {8,16}.f32.tf32 {32,64}.s32.{s8,u8} {64,128}.s32.s4 64.f32.{e4m3,e5m2}"
    for form, variant in product(expand(forms), ("sp::ordered_metadata", "sp")):
        k, acc, dtype = form.split(".")
        a, c = int(k) * bits_of(dtype) // 128, bits_of(acc) // 8
        opcode = f"mma.{variant}.sync.aligned.m16n8k{k}.row.col.{acc}.{dtype}.{dtype}.{acc}"
        selectors = 4 // (a if bits_of(dtype) < 16 else a // 2)
        for selector in range(selectors) if "::" in variant else [selectors - 1]:
            name = f"{opcode} {selector}"
            source = [_factors(name, 256 * a, dtype), small(f"{name}c", 128 * c, acc), _metadata(name, 32, dtype)]
            operands = (
                f"{vector(100, c)}, {vector(0, a)}, {vector(a, a)}, {vector(2 * a, c)}, %r{2 * a + c}, {selector}"
            )
            body = (
                f"{move_registers('ld', 0, 2 * a + c + 1, 32)}{opcode} {operands};\n{move_registers('st', 100, c, 32)}"
            )
            yield Probe(name, body, np.concatenate(source), 128 * c)


def _sparse_wgmma() -> Iterator[Probe]:
    for form in expand("{f32.f16,f16.f16,f32.bf16,f32.tf32,f32.e4m3,s32.s8}"):
        acc, dtype = form.split(".")
        bits, c = bits_of(dtype), bits_of(acc) // 4
        opcode = f"wgmma.mma_async.sp.sync.aligned.m64n16k{512 // bits}.{acc}.{dtype}.{dtype}"
        variants = [(128, "with A in registers", int(bits > 8)), (64, "", 0)]
        if form == "f32.f16":
            variants += product(_SWIZZLE_CODES, ("", "transposed"), [1])
        for swizzle, variant, selector in variants:
            name, pitch = f"{opcode} swizzle {swizzle} {variant} {selector}", 8 * (swizzle or 16)
            fields = 5 * pitch >> 4 << 16 | 2 * pitch >> 4 << 32 | _SWIZZLE_CODES[swizzle] << 62
            source = [
                small(name, _POOL_BYTES + 512 * 4, dtype),
                small(f"{name}c", 512 * c, acc),
                _metadata(name, 128, dtype),
            ]
            is_held = "registers" in variant
            flags = ", 1, 1" * (acc != "s32") + f", {int(variant == 'transposed')}" * (bits == 16) * (2 - is_held)
            body = f"""{move_pool("fill", _POOL_BYTES, 128)}{move_registers("ld", 0, 5 + c, 128, _POOL_BYTES)}
bfe.u32 %i, %pool, 4, 14; cvt.u64.u32 %d1, %i; or.b64 %d1, %d1, {fields:#x}; add.u64 %d0, %d1, 64;
wgmma.fence.sync.aligned;
{opcode} {vector(4, c)}, {vector(0, 4) if is_held else "%d0"}, %d1, %r{4 + c}, {selector}, 1{flags};
wgmma.commit_group.sync.aligned;
wgmma.wait_group.sync.aligned 0;
{move_registers("st", 4, c, 128)}"""
            yield Probe(name, body, np.concatenate(source), 512 * c, 128, _POOL_BYTES)


def probes() -> Iterator[Probe]:
    for each in INSTRUCTIONS:
        if each.path is TensorPath.WMMA:
            yield from (_wmma(each, layout) for layout in Layout)
        elif each.path is TensorPath.MMA:
            yield from (_mma(each, opcode, each.dtype.name) for opcode in sorted(set(map(each.opcode, Layout))))
            if each.dtype.is_integer:
                yield _mma(each, each.opcode().replace(".s8.s8", ".u8.s8"), "u8")
        elif each.n == 16:
            yield from (_wgmma(each, swizzle) for swizzle in _SWIZZLE_CODES)
            yield _wgmma(each, 128, "with A in registers")
        elif (each.dtype.name, each.acc.name) == ("f16", "f32") and each.n in (8, 24, 128, 256):
            variants = {
                8: ["along K", "negated", "overwriting", "shifted", "based"],
                24: [""],
                128: ["transposed"],
                256: [""],
            }
            swizzles = _SWIZZLE_CODES if each.n == 128 else [64] if each.n == 256 else [128]
            yield from (_wgmma(each, swizzle, variant) for swizzle, variant in product(swizzles, variants[each.n]))
    yield from _untabled()
    yield from _sparse_mma()
    yield from _sparse_wgmma()
    for mnemonic, count, transposition in product(("ldmatrix", "stmatrix"), (1, 2, 4), ("", ".trans")):
        yield _core_matrices(mnemonic, count, transposition)
