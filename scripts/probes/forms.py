"""The forms of the scalar instructions, in every width and rounding mode, and values that are awkward for each type."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from probes.probe import STORAGE, Probe, bits_of, expand, noise
from tltoolkit.isa.arrays import Array, numpy_dtype


class Form(NamedTuple):
    """In `text`, {0} is the result and {1}... are the sources. The type `p` is a predicate, and `n` a small count."""

    text: str
    result: str
    sources: tuple[str, ...]

    def written(self, *operands: str) -> str:
        return self.text.format(*operands) + ";"


def _form(opcode: str, result: str, *sources: str, tail: str = "") -> Form:
    return Form(f"{opcode} {', '.join(f'{{{at}}}' for at in range(len(sources) + 1))}{tail}", result, sources)


_R, _INT, _HALF = "{rn,rz,rm,rp}", "{s16,u16,s32,u32,s64,u64}", "{f16,f16x2,bf16,bf16x2}"
_ANY_INT = "{s8,u8,s16,u16,s32,u32,s64,u64}"
_OF_ONE_TYPE = {
    1: f"{{neg,abs}}.{{s16,s32,s64}} {{not,cnot}}.{{b16,b32,b64}} brev.{{b32,b64}} "
    f"{{neg,abs}}.{{f32,f64}} {{neg,abs}}.{_HALF} "
    f"{{neg,abs}}.ftz.{{f32,f16,f16x2}} {{sqrt,rcp}}.{_R}.{{f32,ftz.f32,f64}}",
    2: f"{{add,sub,mul.lo,mul.hi,div,rem,min,max}}.{_INT} {{add,sub}}.sat.s32 {{and,or,xor}}.{{b16,b32,b64}} "
    f"mul24.{{lo,hi}}.{{s32,u32}} {{add,min,max}}.{{s16x2,u16x2}} {{min,max}}.relu.{{s32,s16x2}} "
    f"{{add,sub,mul}}.{_R}.{{f32,ftz.f32,sat.f32,ftz.sat.f32,f64}} div.{_R}.{{f32,ftz.f32,f64}} copysign.{{f32,f64}} "
    f"{{add,sub,mul}}.rn.{_HALF} {{add,sub,mul}}.rn.{{ftz,sat}}.{{f16,f16x2}} {{min,max}}.f64 "
    f"{{min,max}}{{,.ftz}}{{,.NaN}}{{,.xorsign.abs}}.{{f32,f16,f16x2}} "
    f"{{min,max}}{{,.NaN}}{{,.xorsign.abs}}.{{bf16,bf16x2}}",
    3: f"mad.{{lo,hi}}.{_INT} mad.hi.sat.s32 mad24.{{lo,hi}}.{{s32,u32}} mad24.hi.sat.s32 sad.{_INT} "
    f"{{fma,mad}}.{_R}.{{f32,ftz.f32,sat.f32,f64}} fma.rn{{,.relu}}.{_HALF} fma.rn.{{ftz,sat,ftz.relu}}.{{f16,f16x2}} "
    "prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}",
}
_CONVERSIONS = (
    f"{_ANY_INT}.{_ANY_INT} sat.{{s8,u8}}.{{s16,u16,s32,u64}} sat.{{s16,u16}}.{{s32,u32,s64}} "
    f"sat.{{s32,u32}}.{{s64,u64}} "
    f"sat.u16.s8 sat.s32.u32 sat.{{u32,u64}}.s32 sat.s64.u64 sat.u64.s64 {_R}.{{f16,f32,f64}}.{_ANY_INT} "
    f"{_R}.bf16.{{s16,s32,u32,s64,u64}} {{rni,rzi,rmi,rpi}}.{_ANY_INT}.{{f16,f32,f64}} "
    f"{{rni,rzi,rmi,rpi}}.ftz.{{s32,u64,f32}}.f32 "
    f"{{rni,rzi,rmi,rpi}}.{{s16.bf16,u32.bf16,s64.bf16,f16.f16,bf16.bf16,f32.f32,f64.f64}} "
    f"{_R}.{{f16,bf16}}.{{f32,f64}} "
    f"{_R}{{,.ftz,.sat}}.f32.f64 {_R}.{{ftz.f16,sat.f16,ftz.bf16}}.f32 {{f32,f64}}.{{f16,bf16}} "
    f"ftz.f32.{{f16,bf16,f32}} {{,ftz.,sat.}}f64.f32 "
    "sat.{f32.f32,f64.f64,f16.f16,f32.f16} rn.{f16.bf16,bf16.f16} rn.sat.f32.s32 rna{,.satfinite}.tf32.f32 "
    "{rn,rz}{,.relu}.tf32.f32 {rn,rz}{,.relu}{,.satfinite}.{f16,bf16,f16x2,bf16x2}.f32 "
    "rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.{f32,f16x2} rn{,.relu}.f16x2.{e4m3x2,e5m2x2}"
)


def _last(opcode: str) -> str:
    return next(each for each in reversed(opcode.split(".")) if each[-1].isdigit() and each[1:2] != "c")


def _arithmetic() -> Iterator[Form]:
    for arity, patterns in _OF_ONE_TYPE.items():
        yield from (_form(each, *[_last(each)] * (arity + 1)) for each in expand(patterns))
    for each in expand("mul.wide.{s16,u16,s32,u32}"):
        narrow, wide = _last(each), f"{_last(each)[0]}{2 * bits_of(_last(each))}"
        yield _form(each, wide, narrow, narrow)
        yield _form(each.replace("mul", "mad"), wide, narrow, narrow, wide)
    yield from (_form(each, *["b32"] * 4) for each in expand("{dp4a,dp2a.lo,dp2a.hi}.{s32,u32}.{s32,u32}"))
    for each in expand("{add,sub}.{addc,subc}.{u32,s64}"):
        first, second, name = each.split(".")
        chain = (
            f"{first}.cc.{name} {{0}}, {{1}}, {{2}}; {second}.cc.{name} {{0}}, {{0}}, {{2}}; "
            f"{second}.{name} {{0}}, {{0}}, 0"
        )
        yield Form(chain, name, (name, name))
    for each in expand("{lo,hi}.{u32,s32,u64}"):
        name = _last(each)
        yield Form(
            f"mad.{each.replace('.', '.cc.')} {{0}}, {{1}}, {{2}}, {{3}}; madc.{each} {{0}}, {{1}}, {{2}}, {{0}}",
            name,
            (name,) * 3,
        )


def _bit_fields() -> Iterator[Form]:
    yield from (_form(each, _last(each), _last(each), "n") for each in expand(f"shl.{{b16,b32,b64}} shr.{_INT}"))
    for each in expand("{popc,clz}.{b32,b64} bfind{,.shiftamt}.{u32,s32,u64,s64}"):
        yield _form(each, "u32", _last(each))
    yield from (_form(each, _last(each), _last(each), "n", "n") for each in expand("bfe.{u32,s32,u64,s64}"))
    yield from (_form(each, *[_last(each)] * 3, "n", "n") for each in expand("bfi.{b32,b64}"))
    yield from (_form(each, *["b32"] * 3, "n") for each in expand("shf.{l,r}.{clamp,wrap}.b32"))
    yield from (_form(each, "b32", "n", "n") for each in expand("bmsk.{clamp,wrap}.b32"))
    yield from (_form(each, "b32", "b32", "n") for each in expand("szext.{clamp,wrap}.{s32,u32}"))
    yield from (_form("lop3.b32", *["b32"] * 4, tail=f", {table}") for table in (0x1A, 0x96, 0xE8))
    for each in ("and", "or"):
        yield Form(f"lop3.{each}.b32 _|{{0}}, {{1}}, {{2}}, {{3}}, 0x80, {{4}}", "p", ("b32", "b32", "n", "p"))
    yield Form("mov.b32 {0}, {{{1}, {2}}}", "b32", ("b16", "b16"))
    yield Form("mov.b64 {0}, {{{1}, {2}, {3}, {1}}}", "b64", ("b16",) * 3)
    yield Form("mov.b64 {{_, {0}}}, {1}", "b32", ("b64",))
    yield Form("mov.b32 {{_, {0}}}, {1}", "b16", ("b32",))
    yield Form(
        "{{ .reg .b128 q; mov.b128 q, {{{1}, {2}}}; mov.b128 {{_, {0}}}, q; }} mov.b64 {0}, {0}", "b64", ("b64", "b64")
    )
    vector = (
        "{{ .reg .v4 .b32 v, w; mov.v4.b32 v, {{{1}, {2}, {3}, 7}}; mov.v4.b32 w, v; sub.u32 "
        "w.y, w.b, v.x; mov.b32 {0}, w.g; }}"
    )
    yield Form(f"{vector} mov.b32 {{0}}, {{0}}", "b32", ("b32",) * 3)


def _comparisons() -> Iterator[Form]:
    unordered = "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"
    tests = (
        f"{{eq,ne,lt,le,gt,ge}}.{_INT} {{lo,ls,hi,hs}}.{{u16,u64}} "
        f"{unordered}.{{f32,ftz.f32,f64,f16,bf16}} {{eq,lt}}.ftz.f16"
    )
    yield from (_form(f"setp.{each}", "p", _last(each), _last(each)) for each in expand(tests))
    yield from (
        _form(each, "p", _last(each), _last(each), "p") for each in expand("setp.{lt,ne}.{and,or,xor}.{s32,f32}")
    )
    yield Form("setp.lt.or.f16x2 %more|{0}, {1}, {2}, !{3}", "p", ("f16x2", "f16x2", "p"))
    yield Form("setp.ge.and.u32 %more|{0}, {1}, {2}, {3}", "p", ("u32", "u32", "p"))
    for each in expand(
        "set.{le,ne}.{u32.f32,s32.s64,f32.u16,f32.f64,f16.f32,u16.f16,bf16.s32,f16x2.f16x2,s32.f16x2,bf16x2.bf16x2}"
    ):
        yield _form(each, each.split(".")[2], _last(each), _last(each))
    yield from (_form(each, "p", "p", "p") for each in expand("{and,or,xor}.pred"))
    yield from (_form(each, _last(each), _last(each), _last(each), "p") for each in expand("selp.{b16,u32,f64}"))
    for each in expand("slct.{b16,u64}.s32 slct{,.ftz}.{u32,b64}.f32"):
        yield _form(each, *[each.split(".")[-2]] * 3, _last(each))
    for each in expand("testp.{finite,infinite,number,notanumber,normal,subnormal}.{f32,f64}"):
        yield _form(each, "p", _last(each))


def _conversions() -> Iterator[Form]:
    for each in expand(_CONVERSIONS):
        *_, result, source = each.split(".")
        sources = [source] * (1 + (result.endswith("x2") and source == "f32"))
        yield _form(f"cvt.{each}", result, *sources)
        if result[0] in "su" and bits_of(result) < 64 and source in ("s32", "u64", "f32"):  # into a wider register
            yield _form(f"cvt.{each}", "b64", *sources)
    yield from (_form(each, "b32", "s32", "s32") for each in expand("cvt.pack.sat.{s16,u16}.s32"))
    yield from (_form(each, "b32", "s32", "s32", "b32") for each in expand("cvt.pack.sat.{s8,u8,s4,u4}.s32.b32"))


@cache
def families() -> list[list[Form]]:
    return [list(each()) for each in (_arithmetic, _bit_fields, _comparisons, _conversions)]


def values(seed: str, name: str, count: int) -> Array:
    """`count` times eight bytes, filled with values of the type."""
    raw, scalar = noise(seed, count, "uint64"), name.removesuffix("x2")
    if name in ("n", "p"):
        return np.asarray(np.where(raw % 16 == 0, raw >> 55, raw // 16 % 70) if name == "n" else raw % 2)
    bits = bits_of(scalar)
    draws, kinds, places = (noise(f"{seed}{each}", count * 64 // bits, "uint64") for each in "dkp")
    if scalar[0] in "sub" and scalar != "bf16":
        near_power = (np.uint64(1) << places % bits) + draws % 3 - 1
        tie = draws >> places % bits << places % bits | near_power >> 1
        words = np.choose(
            (kinds % 6).astype(int), [draws, draws >> places % 64, near_power, -near_power, draws % 5 - 2, tie]
        )
    else:
        info = ml_dtypes.finfo(numpy_dtype(STORAGE[scalar]))  # type: ignore[no-untyped-call]
        fraction_bits, highest, bias = int(info.nmant), 2**info.nexp - 1, 2 ** (info.nexp - 1) - 1
        # Where this format and the narrower ones end, and where integers do.
        edges = np.clip(
            bias
            + np.array(
                [
                    -2000,
                    1 - bias,
                    -149,
                    -127,
                    -126,
                    -25,
                    -15,
                    -14,
                    -7,
                    -1,
                    0,
                    7,
                    8,
                    15,
                    16,
                    23,
                    31,
                    32,
                    63,
                    64,
                    127,
                    bias,
                    2000,
                ]
            ),
            0,
            highest,
        )
        usual = np.clip(bias - 4 + (places % 10).astype(int), 0, highest)
        exponents = np.choose(
            (kinds % 4).astype(int), [usual, usual, edges[places % len(edges)], (places % (highest + 1)).astype(int)]
        )
        cut = (places >> 32) % fraction_bits
        ones = np.full_like(draws, 2**64 - 1)
        fractions = np.choose(
            (kinds // 4 % 7).astype(int), [draws, draws, draws >> cut << cut, draws * 0, ones, ones << cut, draws % 2]
        )
        words = (draws >> 63 << bits - 1) | exponents.astype(np.uint64) << fraction_bits | fractions % 2**fraction_bits
    return words.astype(f"u{bits // 8}").view(np.uint64)


def register_kind(name: str) -> str:
    """The letter of the frame's registers that hold the type."""
    return "p" if name == "p" else "r" if name == "n" else {8: "h", 16: "h", 32: "r", 64: "d"}[bits_of(name)]


def load(name: str, register: str, place: str) -> str:
    if name == "p":
        return f"ld.global.b32 %i, {place}; setp.ne.u32 {register}, %i, 0;"
    return f"ld.global.b{32 if name == 'n' else bits_of(name)} {register}, {place};"


def one_nan(form: Form, register: str) -> str:
    """PTX does not say which NaN these give, so the probe replaces it."""
    mnemonic = form.text.partition(".")[0]
    is_open = (
        form.result == "f64" or mnemonic in ("neg", "abs") or (mnemonic == "cvt" and form.sources[0][0] not in "su")
    )
    scalar = form.result.removesuffix("x2")
    if not (is_open and scalar in ("f16", "bf16", "f32", "f64")):
        return ""
    if form.result.endswith("x2"):
        return f"set.nan.u32.{form.result} %i, {register}, {register}; or.b32 {register}, {register}, %i;"
    return f"setp.nan.{scalar} %more, {register}, {register}; @%more mov.b{bits_of(scalar)} {register}, -1;"


def probe_of(form: Form, threads: int) -> Probe:
    registers = [f"%{register_kind(name)}{at}" for at, name in enumerate((form.result, *form.sources))]
    lines = ["mad.wide.u32 %at, %t, 8, %in;"]
    lines += [load(name, registers[at + 1], f"[%at+{8 * threads * at}]") for at, name in enumerate(form.sources)]
    lines += [form.written(*registers), one_nan(form, registers[0])]
    if form.result == "p":
        lines.append("selp.u16 %h0, 1, 0, %p0;")
    size = 1 if form.result == "p" else bits_of(form.result) // 8
    lines.append(f"mad.wide.u32 %at, %t, {size}, %out; st.global.b{8 * size} [%at], {registers[0].replace('p', 'h')};")
    source = np.concatenate([values(f"{form.text}{at}", name, threads) for at, name in enumerate(form.sources)])
    return Probe(f"{form.text} to {form.result}", "\n".join(lines), source, threads * size, threads)


def _memory() -> Iterator[Probe]:
    start = "mad.wide.u32 %at, %t, 16, %in; mad.wide.u32 %out, %t, 16, %out;\n"
    for name, register in (each.split(".") for each in expand("{s8,u8,b8}.{h,r,d} {s16,u16}.{r,d} {s32,u32,f32}.d")):
        bits = {"h": 16, "r": 32, "d": 64}[register]
        body = (
            f"ld.global.v2.{name} {{%{register}0, %{register}1}}, [%at]; st.global.v2.b{bits} "
            f"[%out], {{%{register}0, %{register}1}};"
        )
        yield Probe(f"ld.{name} into .b{bits}", start + body, noise(body, 512), 512)
    bodies = {
        "vector registers in memory": ".reg .v4 .f32 v; ld.global.v4.f32 v, [%at]; mov.f32 v.w, v.x; "
        "st.global.v4.f32 [%out], v;",
        "ld.b128": ".reg .b128 q; ld.global.b128 q, [%at]; st.global.b128 [%out], q;",
        "atom.b128": ".reg .b128 q, z; ld.global.b128 q, [%at]; atom.global.exch.b128 z, [%out], q; "
        "@%first mov.b128 q, z;atom.global.cas.b128 z, [%out], q, z;",
    }
    yield from (Probe(name, start + body, noise(name, 512), 512) for name, body in bodies.items())
    updates = (
        "{add,min,max}.{u32,s32,u64} {min,max}.s64 {inc,dec}.u32 {and,or,xor,exch}.{b32,b64} add.{f32,f64} "
        "add.noftz.{f16,f16x2,bf16,bf16x2}"
    )
    for update in expand(updates):
        name = _last(update)
        a, b, bits = (f"%{register_kind(name)}0", f"%{register_kind(name)}1", bits_of(name))
        fetch = f"{start}ld.global.b{bits} {a}, [%at]; ld.global.b{bits} {b}, [%at+8]; "
        fetch += "mad.lo.u32 %r9, %t, 8, %pool;\n"
        for space, at in (("global", "[%out]"), ("shared", "[%r9]")):
            body = f"st.{space}.b{bits} {at}, {a}; atom.{space}.{update} {a}, {at}, {b}; ld.{space}.b{bits} {a}, {at};"
            end = f"{one_nan(Form('', name, ()), a)} st.global.b{bits} [%out], {a};"
            yield Probe(f"atom.{space}.{update}", fetch + body + end, values(update, name, 128), 1024, 64, 512)


def _underflows() -> Iterator[Probe]:
    """Results within a few units in the last place of the least normal number, which `.ftz` may or may not flush."""
    for opcode in expand(f"{{mul,fma,div}}.{_R}.ftz.f32 {{mul,fma}}.rn.ftz.f16 cvt.{_R}.ftz.f32.f64"):
        name, steps = _last(opcode), np.arange(64)
        if opcode.startswith("cvt"):
            form, columns = _form(opcode, "f32", name), [(0x381 << 52) - (steps << 25)]
        else:
            least, one = (0x800000, 0x3F800000) if name == "f32" else (0x400, 0x3C00)
            factor = one + steps // 8 * (1 if opcode.startswith("div") else -1)
            columns = [(least + steps % 8 // 2) | steps % 2 << bits_of(name) - 1, factor, steps * 0][
                : 2 + opcode.startswith("fma")
            ]
            form = _form(opcode, *[name] * (len(columns) + 1))
        yield replace(
            probe_of(form, 64), name=f"{opcode} near underflow", source=np.concatenate(columns).astype(np.uint64)
        )


_PROBED = (
    "xorsign",
    "prmt",
    "lop3.and",
    "lop3.or",
    "slct",
    "b128",
    ".v4",
    ".cc.",
    "hi.sat",
    "tf32",
    "cvt.pack",
    "cvt.ftz",
)
"""These have a probe of their own. The random programs cover all."""


def probes() -> Iterator[Probe]:
    for family in families():
        yield from (probe_of(form, 64) for form in family if any(each in form.text for each in _PROBED))
    yield from _memory()
    yield from _underflows()
