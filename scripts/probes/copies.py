"""cp.async, bulk copies, and TMA in every swizzle mode, inside and across a tensor's edges."""

from collections.abc import Iterator
from itertools import accumulate, product
from math import prod
from operator import mul

import numpy as np

from probes.probe import Probe, move_pool, noise
from tltoolkit.evidence.launch import TensorMapSpec
from tltoolkit.isa.arrays import Array

POOL_BYTES = 2048
MBARRIER = f"[%pool+{POOL_BYTES}]"
SIGNALLED = "mbarrier::complete_tx::bytes"
FINISH_STORE = "@%first cp.async.bulk.commit_group;\n@%first cp.async.bulk.wait_group 0;"


def counting(count: int, element_bytes: int) -> Array:
    """Each element says where it came from."""
    return (np.arange(count) % 251 + 1 if element_bytes == 1 else np.arange(1, count + 1)).astype(f"u{element_bytes}")


def loading(copy: str, size: int, blocks: int = 1) -> str:
    """The wait is bounded, so that a wrong byte count cannot hang the card."""
    meet = "barrier.cluster.arrive;\nbarrier.cluster.wait;\n" * (blocks > 1)
    return f"""@%first mbarrier.init.shared.b64 {MBARRIER}, 1;
{move_pool("clear", POOL_BYTES, 32)}@%first mbarrier.arrive.expect_tx.shared.b64 _, {MBARRIER}, {size};
{meet}mov.u32 %r0, %cluster_ctarank;
setp.eq.and.u32 %p1, %r0, 0, %first;
mad.wide.u32 %out, %r0, {POOL_BYTES}, %out;
@%p1 {copy};
mov.u32 %r1, 0;
wait: mbarrier.test_wait.parity.shared.b64 %p0, {MBARRIER}, 0;
add.u32 %r1, %r1, 1;
setp.lt.and.u32 %p0, %r1, 100000, !%p0;
@%p0 bra wait;
{move_pool("dump", POOL_BYTES, 32)}{meet}"""


def _tensor(
    mode: str, element_bytes: int, box: tuple[int, ...], swizzle: int, at: tuple[int, ...], offset: int = 0
) -> Probe:
    dims = (256 // element_bytes, 12, 3)[: len(box)]
    strides = tuple(accumulate(dims[:-1], mul, initial=element_bytes))[1:]
    name = f"TMA {mode} of {box} x {element_bytes} bytes at {at}, swizzle {swizzle}, offset {offset}"
    tensor, rank = "[%d0, {" + ", ".join(map(str, at)) + "}]", f"{len(box)}d"
    start = "mov.b64 %d0, map;\ncvta.param.u64 %d0, %d0;\n"
    if mode in ("load", "multicast"):
        blocks, size = 1 + (mode == "multicast"), prod(box) * element_bytes
        modifier, mask = (".multicast::cluster", ", 3") if blocks > 1 else ("", "")
        copy = f"cp.async.bulk.tensor.{rank}.shared::cluster.global.{SIGNALLED}{modifier}"
        body = loading(f"{copy} [%pool+{offset}], {tensor}, {MBARRIER}{mask}", size, blocks)
        spec, source = TensorMapSpec("source", dims, strides, box, swizzle, 0), counting(prod(dims), element_bytes)
        return Probe(name, start + body, source, POOL_BYTES * blocks, 32, POOL_BYTES + 8, blocks, spec)
    form = f"async.bulk.tensor.{rank}.global.shared::cta"
    opcode = f"cp.reduce.{form}.add.bulk_group" if mode == "add" else f"cp.{form}.bulk_group"
    body = f"{move_pool('fill', POOL_BYTES, 32)}@%first {opcode} {tensor}, [%pool+{offset}];\n{FINISH_STORE}"
    spec, source = (
        TensorMapSpec("target", dims, strides, box, swizzle, 0),
        counting(POOL_BYTES // element_bytes, element_bytes),
    )
    return Probe(name, start + body, source, prod(dims) * element_bytes, 32, POOL_BYTES, 1, spec)


def probes() -> Iterator[Probe]:
    for mode, swizzle in product(("load", "store"), (0, 32, 64, 128)):
        width = (swizzle or 48) // 2
        yield _tensor(mode, 2, (width, 10), swizzle, (8, 1))
        yield _tensor(mode, 2, (width, 8), swizzle, (120, 7), 384)
        yield _tensor(mode, 1, (16, 9), swizzle, (16, 2))
    yield _tensor("load", 2, (32, 8), 64, (-8, -3))
    yield _tensor("load", 4, (16,), 0, (56,))
    yield _tensor("load", 4, (16, 4, 2), 64, (4, 10, 1))
    yield _tensor("store", 4, (16, 4, 2), 64, (4, 10, 1))
    yield _tensor("multicast", 2, (64, 8), 128, (64, 2))
    yield _tensor("add", 4, (32, 8), 128, (8, 6))

    source = counting(POOL_BYTES // 2, 2)
    copy = f"cp.async.bulk.shared::cluster.global.{SIGNALLED} [%pool+48], [%in+16], 400, {MBARRIER}"
    yield Probe("bulk load", loading(copy, 400), source, POOL_BYTES, shared_bytes=POOL_BYTES + 8)
    for opcode in (
        "cp.async.bulk.global.shared::cta.bulk_group",
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32",
    ):
        body = f"{move_pool('fill', POOL_BYTES, 32)}@%first {opcode} [%out+32], [%pool+16], 208;\n{FINISH_STORE}"
        yield Probe(opcode, body, source, 256, shared_bytes=POOL_BYTES)
    for (cache, size), rest in product((("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)), ("", ", %r1", ", %p1")):
        name = f"cp.async.{cache} of {size}{rest}"
        body = f"""{move_pool("fill", 512, 32)}rem.u32 %r1, %t, {size + 1}; setp.lt.u32 %p1, %r1, 2;
mad.lo.u32 %r0, %t, {size}, %pool; mad.wide.u32 %d0, %t, 16, %in;
cp.async.{cache}.shared.global [%r0], [%d0+512], {size}{rest};
cp.async.wait_all;
{move_pool("dump", 512, 32)}"""
        yield Probe(name, body, noise(name, 1024), 512, shared_bytes=512)
