"""The words of PTX: each mnemonic, and the modifiers that it can carry.

This tells an instruction from a misspelling, or from one that is newer than this table. It does not say which
modifiers go together. `tests/isa/test_vocabulary.py` holds it against ptxas and against what real compilers emit.
"""

from functools import cache, lru_cache

_TYPES = (
    "pred b1 b8 b16 b32 b64 b128 s2 s4 s8 s16 s32 s64 u2 u4 u8 u16 u32 u64 s8x4 u8x4 s16x2 u16x2 "
    "f16 f32 f64 bf16 tf32 f16x2 f32x2 bf16x2 e4m3 e5m2 e2m1 e2m3 e3m2 ue4m3 ue8m0 "
    "e4m3x2 e5m2x2 e2m1x2 e2m3x2 e3m2x2 ue8m0x2 s2f6x2 e4m3x4 e5m2x4 e2m1x4 e2m3x4 e3m2x4"
)
_ROUNDING = "rn rz rm rp ftz sat"
_COMPARISONS = "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz"
_VECTORS = "v2 v4 v8"
_SHARED = "shared shared::cta shared::cluster"
_SPACES = f"{_SHARED} global local const param param::entry param::func"
_ORDERS = "weak volatile mmio relaxed acquire release acq_rel cta cluster gpu sys"
_EVICTION = "L2::evict_first L2::evict_last L2::evict_normal L2::evict_unchanged"
_L2_HINTS = "L2::cache_hint L2::64B L2::128B L2::256B"
_CACHING = f"{_EVICTION} {_L2_HINTS} {_EVICTION.replace('L2', 'L1')} L1::no_allocate"
_REDUCTIONS = "add inc dec min max and or xor noftz"
_BULK = "async bulk bulk_group reduce cp_mask"
_COMPLETE_TX = "mbarrier::complete_tx::bytes"
_CTA_GROUPS = "cta_group::1 cta_group::2"
_GEOMETRY = "1d 2d 3d a1d a2d cube acube 2dms a2dms"
_SURFACE = f"b p {_GEOMETRY} {_VECTORS} trap clamp zero"
_IMAGE_FACTS = "width height depth channel_data_type channel_order array_size"
_VIDEO = "sat add min max clamp wrap po shr7 shr15 eq ne lt le gt ge"
_PACKED_FORMATS = "b8x16 b6x16_p32 b4x16_p64"
_BLOCK_SCALING = "block_scale scale_vec::1X scale_vec::2X scale_vec::4X"
_NARROW_KINDS = "kind::f8f6f4 kind::mxf8f6f4 kind::mxf4 kind::mxf4nvf4"
_MULTIPLY = "sync aligned satfinite and xor popc"

_MMA_SHAPES = [*(f"m8n8k{k}" for k in (4, 16, 32, 128)), *(f"m16n8k{k}" for k in (4, 8, 16, 32, 64, 128, 256))]
_WMMA_SHAPES = "m16n16k16 m8n32k16 m32n8k16 m16n16k8 m8n8k4 m8n8k32 m8n8k128"

_MODIFIERS = {
    # Arithmetic and logic
    "add sub addc subc": f"cc {_ROUNDING}",
    "mul mad madc mul24 mad24": f"cc hi lo wide {_ROUNDING}",
    "fma": f"oob relu {_ROUNDING}",
    "div rcp sqrt rsqrt": f"approx full {_ROUNDING}",
    "sin cos lg2 ex2 tanh": "approx ftz",
    "abs neg slct": "ftz",
    "min max": "NaN abs ftz relu xorsign",
    "rem sad popc clz fns brev bfe bfi dp4a copysign selp and or xor not cnot shl shr": "",
    "dp2a": "hi lo",
    "bfind": "shiftamt",
    "szext bmsk": "clamp wrap",
    "shf": "l r clamp wrap",
    "lop3": "and or",
    "testp": "finite infinite number notanumber normal subnormal",
    "set setp": _COMPARISONS,
    "vadd vsub vabsdiff vmin vmax vshl vshr vmad vset": _VIDEO,
    "vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4": _VIDEO,
    # Moves and conversions
    "mov": _VECTORS,
    "prmt": "f4e b4e rc8 ecl ecr rc16",
    "cvt": f"{_ROUNDING} rni rzi rmi rpi rna rs relu satfinite pack scaled::n2::ue8m0",
    "cvta isspacep mapa getctarank": f"to {_SPACES}",
    # Memory
    "ld ldu": f"{_SPACES} {_VECTORS} {_ORDERS} {_CACHING} ca cg cs lu cv nc",
    "st": f"{_SPACES} {_VECTORS} {_ORDERS} {_CACHING} wb cg cs wt async bulk {_COMPLETE_TX}",
    "atom": f"{_SHARED} global {_VECTORS} {_ORDERS} {_REDUCTIONS} cas exch L2::cache_hint",
    "red": f"{_SHARED} global {_VECTORS} {_ORDERS} {_REDUCTIONS} async {_COMPLETE_TX} L2::cache_hint",
    "multimem": f"ld_reduce st red cp {_BULK} {_SHARED} global {_VECTORS} {_ORDERS} {_REDUCTIONS} acc::f16 acc::f32",
    "prefetch prefetchu applypriority discard": f"{_SPACES} L1 L2 {_EVICTION} tensormap",
    "createpolicy": f"range fractional cvt global L2 {_EVICTION}",
    "cp": (
        f"{_BULK} {_SHARED} global ca cg {_L2_HINTS} {_REDUCTIONS} commit_group wait_group wait_all read prefetch L2 "
        f"mbarrier arrive noinc {_COMPLETE_TX} multicast::cluster {_CTA_GROUPS} tensor 1d 2d 3d 4d 5d "
        "tile tile::gather4 tile::scatter4 im2col im2col::w im2col::w::128 im2col_no_offs"
    ),
    "tensormap": (
        f"replace tile global {_SHARED} b1024 cp_fenceproxy tensormap::generic {_ORDERS} sync aligned global_address "
        "rank box_dim global_dim global_stride element_stride elemtype interleave_layout swizzle_mode "
        "swizzle_atomicity fill_mode"
    ),
    "alloca stacksave stackrestore": "",
    # Textures and surfaces
    "tex tld4": f"{_GEOMETRY} {_VECTORS} base level grad r g b a",
    "txq": (
        f"{_IMAGE_FACTS} level normalized_coords num_mipmap_levels num_samples force_unnormalized_coords filter_mode "
        "addr_mode_0 addr_mode_1 addr_mode_2"
    ),
    "istypep": "texref samplerref surfref",
    "suld sust": f"{_SURFACE} ca cg cs cv wb wt",
    "sured": f"{_SURFACE} {_REDUCTIONS}",
    "suq": f"{_IMAGE_FACTS} memory_layout",
    # Control
    "bra call ret": "uni",
    "brx": "idx uni",
    "exit trap brkpt nanosleep activemask": "",
    "pmevent": "mask",
    "setmaxnreg": "inc dec sync aligned",
    "griddepcontrol": "launch_dependents wait",
    "clusterlaunchcontrol": (
        f"try_cancel query_cancel async shared::cta {_COMPLETE_TX} multicast::cluster::all is_canceled v4 "
        "get_first_ctaid get_first_ctaid::x get_first_ctaid::y get_first_ctaid::z"
    ),
    # Where threads meet
    "bar": "cta warp sync arrive red popc and or aligned",
    "barrier": "cta cluster sync arrive wait red popc and or aligned relaxed acquire release",
    "mbarrier": (
        f"{_SHARED} {_ORDERS} init inval expect_tx complete_tx arrive arrive_drop noComplete test_wait try_wait "
        "parity pending_count"
    ),
    "fence membar": (
        f"{_ORDERS} sc gl proxy alias async {_SHARED} global mbarrier_init async::generic tensormap::generic "
        "sync_restrict::shared::cta sync_restrict::shared::cluster"
    ),
    "shfl": "sync up down bfly idx",
    "vote": "sync all any uni ballot",
    "match": "sync all any",
    "redux": "sync add min max and or xor abs NaN",
    "elect": "sync",
    # Tensor Cores
    "ldmatrix stmatrix movmatrix": f"sync aligned m8n8 m16n8 m8n16 m16n16 x1 x2 x4 trans {_SHARED} {_PACKED_FORMATS}",
    "wmma": f"load store mma a b c d row col {_MULTIPLY} {_ROUNDING} {_SHARED} global {_WMMA_SHAPES}",
    "mma": (
        f"row col sp sp::ordered_metadata {_MULTIPLY} {_ROUNDING} {_BLOCK_SCALING} {_NARROW_KINDS} "
        + " ".join(_MMA_SHAPES)
    ),
    "wgmma": f"mma_async fence commit_group wait_group sp {_MULTIPLY}",
    "tcgen05": (
        f"alloc dealloc relinquish_alloc_permit ld st cp shift mma commit wait::ld wait::st sync aligned {_CTA_GROUPS} "
        f"fence::before_thread_sync fence::after_thread_sync {_SHARED} multicast::cluster mbarrier::arrive::one "
        f"sp ws ashift down red min max abs NaN pack::16b unpack::16b {_PACKED_FORMATS} {_BLOCK_SCALING} block16 "
        f"block32 {_NARROW_KINDS} kind::f16 kind::tf32 kind::i8 x1 x2 x4 x8 x16 x32 x64 x128 warpx4 warpx2::02_13 "
        "warpx2::01_23 16x64b 16x128b 16x256b 32x32b 16x32bx2 4x256b 32x128b 64x128b 128x128b 128x256b"
    ),
}
_BY_MNEMONIC = {mnemonic: words for mnemonics, words in _MODIFIERS.items() for mnemonic in mnemonics.split()}

MNEMONICS = _BY_MNEMONIC.keys()


@cache
def modifiers_of(mnemonic: str) -> frozenset[str]:
    """Every modifier of a mnemonic in `MNEMONICS`. Any type counts as one."""
    words = {*_BY_MNEMONIC[mnemonic].split(), *_TYPES.split()}
    if mnemonic == "wgmma":
        words.update(f"m64n{n}k{k}" for n in range(8, 257, 8) for k in (8, 16, 32, 64, 256))
    if mnemonic == "tcgen05":
        buffers, uses = ("a", "b0", "b1", "b2", "b3"), ("fill", "use", "lastuse", "discard")
        words.update(f"collector::{buffer}::{use}" for buffer in buffers for use in uses)
    return frozenset(words)


@lru_cache(maxsize=4096)
def is_known(opcode: str) -> bool:
    """Whether the table has the mnemonic, with each of the modifiers."""
    mnemonic, *modifiers = opcode.split(".")
    return mnemonic in MNEMONICS and modifiers_of(mnemonic).issuperset(modifiers)
