"""Arithmetic, conversions and warp operations, on awkward values."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from probes.forms import load, register_kind
from probes.probe import STORAGE, Probe, bits_of, expand, noise
from tltoolkit.isa.arrays import Array, numpy_dtype

THREADS = 128
_FLOATS = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    1.5,
    2.5,
    -2.5,
    np.inf,
    -np.inf,
    np.nan,
    448,
    464,
    65504,
    65520,
    2**31,
    -3e9,
    1e-40,
    1e-7,
    3e38,
]


def _values(seed: str, name: str) -> Array:
    """Eight bytes for each thread. `n` is a small count, and `p` a predicate."""
    raw, scalar = noise(seed, THREADS, "uint64"), name.removesuffix("x2")
    if name in ("n", "p"):
        return np.asarray(raw % (70 if name == "n" else 2))
    if scalar not in STORAGE or scalar[0] in "su":
        edges = np.array([1, 2, 255, -1, -2, 1 << bits_of(name) - 1 >> 1, -(1 << bits_of(name) - 1), 32767]).astype(
            np.uint64
        )
        return np.asarray(np.where(raw % 4 == 0, edges[raw // 4 % len(edges)], raw >> raw // 4 % 8 * (raw % 2) * 8 | 1))
    dtype = numpy_dtype(STORAGE[scalar])
    draws = noise(seed, THREADS * 8 // dtype.itemsize, "int64")
    with np.errstate(all="ignore"):
        spread = np.ldexp(draws.astype(np.float64), draws // 4 % 20 - 74)
        values: Array = np.where(draws % 4 == 0, np.array(_FLOATS)[draws // 4 % len(_FLOATS)], spread)
        return values.astype(dtype).view(np.uint64)


def _register(name: str, number: int) -> str:
    return f"%{register_kind(name)}{number}"


def _probe(opcode: str, result: str, *sources: str, tail: str = "") -> Probe:
    lines = ["mad.wide.u32 %at, %t, 8, %in;"]
    for number, name in enumerate(sources, 1):
        lines.append(load(name, _register(name, number), f"[%at+{8 * THREADS * (number - 1)}]"))
    lines.append(
        f"{opcode} {', '.join(_register(name, number) for number, name in enumerate((result, *sources)))}{tail};"
    )
    if result == "p":
        lines.append("selp.u16 %h0, 1, 0, %p0;")
        result = "u8"
    lines.append(
        f"mad.wide.u32 %at, %t, {bits_of(result) // 8}, %out; st.global.b{bits_of(result)} [%at], "
        f"{_register(result, 0)};"
    )
    source = np.concatenate([_values(f"{opcode}{number}", name) for number, name in enumerate(sources)])
    # The executor does not follow which NaN the hardware makes in these.
    is_float = result in ("f32", "tf32", "f64") or (result, sources) == ("f16", ("f64",))
    return Probe(
        opcode + tail,
        "\n".join(lines),
        source,
        THREADS * bits_of(result) // 8,
        THREADS,
        float_result=result if is_float else None,
    )


_BY_ARITY = {
    1: "{neg,abs}.{s16,s32,s64,f32,f64} {not,cnot,brev}.{b32,b64} abs.ftz.f32 {sqrt,rcp}.rn.{f32,f64}",
    2: "{add,sub,mul.lo,mul.hi,div,rem,min,max}.{s16,u32,s32,u64,s64} add.sat.s32 {and,or,xor}.b64 mul24.lo.{s32,u32} "
    "{add,sub,mul,div}.{rn,rz,rm,rp}.f32 {add,mul}.rn.{ftz,sat}.f32 {add,mul,div}.rn.f64 "
    "{add,sub,mul,min,max}.{f16,bf16x2} {min,max}.{f32,NaN.f32,f64,f16x2} copysign.f32",
    3: "mad.{lo,hi}.{s32,u64} fma.{rn,rz,rm,rp,rn.ftz,rn.sat}.f32 fma.rn.{f64,f16,f16x2,bf16,bf16x2,relu.f16} prmt.b32",
}
_CONVERSIONS = (
    "{,sat.}{s8,u8,s16,u16,u32}.s32 {s64,u64}.{s8,u16,s32} sat.{s32,u32}.s64 {rn,rz,rm,rp}.{f32,f16}.{s32,u64} "
    "rn.f64.{s64,u32} "
    "{rni,rzi,rmi,rpi}.{s32,u32,s8,s64,f32}.f32 rzi.{s32,u64}.{f64,f16} {rn,rz,rm,rp}.{f16.f32,bf16.f32,f32.f64} "
    "rn.f16.f64 f32.{f16,bf16} f64.f32 sat.f32.f32 ftz.f32.f32 {rna,rn,rz}.tf32.f32 rn.{relu,satfinite}.{f16,bf16}.f32 "
    "rn.{f16x2,bf16x2,relu.f16x2}.f32 rn.satfinite.{e4m3x2,e5m2x2}.{f32,f16x2} rn.f16x2.{e4m3x2,e5m2x2}"
)


def probes() -> Iterator[Probe]:
    def last(opcode: str) -> str:
        return opcode.rpartition(".")[2]

    for arity, patterns in _BY_ARITY.items():
        yield from (_probe(each, *[last(each)] * (arity + 1)) for each in expand(patterns))
    for each in expand(_CONVERSIONS):
        *_, result, source = each.split(".")
        yield _probe(f"cvt.{each}", result, *[source] * (1 + (result.endswith("x2") and source == "f32")))
    yield from (_probe(each, last(each), last(each), "n") for each in expand("shl.{b16,b32,b64} shr.{s16,u32,s32,s64}"))
    yield from (_probe(each, "u32", last(each)) for each in expand("{popc,clz}.{b32,b64} bfind.{u32,s32,shiftamt.s64}"))
    yield from (_probe(each, last(each), last(each), "n", "n") for each in expand("bfe.{u32,s32,u64,s64}"))
    yield from (_probe(each, *[last(each)] * 3, "n", "n") for each in expand("bfi.{b32,b64}"))
    yield from (_probe(each, *["b32"] * 3, "n") for each in expand("shf.{l,r}.{clamp,wrap}.b32"))
    yield from (_probe(each, *["b32"] * 4) for each in expand("dp4a.{s32,u32}.{s32,u32}"))
    yield from (_probe(each, "s64", "s32", "s32") for each in expand("mul.wide.{s32,u32}"))
    for each in expand("dp2a.{lo,hi}.{s32,u32}.{s32,u32} sad.{s32,u32} mad24.{lo,hi}.{s32,u32}"):
        yield _probe(each, *["b32"] * 4)
    for each in expand("{add,min,max}.{s16x2,u16x2} max.s32.relu mul24.hi.{s32,u32}"):
        yield _probe(each, *["b32"] * 3)
    for first, second in (("add.cc", "addc"), ("sub.cc", "subc")):
        yield _probe(f"{first}.u32", *["b32"] * 3, tail=f"; {second}.cc.u32 %r3, %r2, %r1; {second}.u32 %r0, %r0, %r3")
    yield _probe("mad.lo.cc.u32", *["b32"] * 4, tail="; madc.hi.u32 %r0, %r1, %r2, %r0")
    yield from (_probe(each, "b32", "n", "n") for each in expand("bmsk.{clamp,wrap}.b32"))
    yield from (_probe(each, "b32", "b32", "n") for each in expand("szext.{clamp,wrap}.{s32,u32}"))
    yield from (_probe("fns.b32", "b32", "b32", tail=f", 13, {offset}") for offset in (-2, 0, 3))
    yield from (_probe(each, "b32", "s32", "s32") for each in expand("cvt.pack.sat.{s16,u16}.s32"))
    yield from (_probe(each, "b32", "s32", "s32", "b32") for each in expand("cvt.pack.sat.{s8,u8}.s32.b32"))
    yield _probe("movmatrix.sync.aligned.m8n8.trans.b16", "b32", "b32")
    yield _probe("lop3.b32", *["b32"] * 4, tail=", 0xa6")
    yield _probe("slct.b32.s32", *["s32"] * 4)
    for each in expand("setp.{lt,ge}.{s32,u32,s64} setp.{eq,ne,lt,geu,neu,nan}.{f32,f16} setp.gt.bf16"):
        yield _probe(each, "p", last(each), last(each))
    yield _probe("setp.lt.xor.s32", "p", "s32", "s32", "p")
    for each in expand("set.{lt,gt}.{u32.f32,f32.s32,f16.f16,f16x2.f16x2,u32.f16x2}"):
        yield _probe(each, each.split(".")[2], last(each), last(each))
    yield from (_probe(each, "p", "f32") for each in expand("testp.{finite,notanumber,normal,subnormal}.f32"))
    for mode, segment in product(("up", "down", "bfly", "idx"), (0, 0x1800)):
        yield _probe(f"shfl.sync.{mode}.b32", "b32", "b32", "n", tail=f", {segment | (mode != 'up') * 31}, -1")
    yield _probe("vote.sync.ballot.b32", "b32", "p", tail=", -1")
    yield _probe("match.any.sync.b32", "b32", "n", tail=", -1")
    yield from (
        _probe(each, "b32", "b32", tail=", -1") for each in expand("redux.sync.{add.s32,min.s32,max.u32,xor.b32}")
    )
