"""Three layers as TVM's operator library writes them, and each after `TensorizeMatmuls`."""

from typing import Any

import tvm
from tvm import te, topi

import tltoolkit


def linear() -> Any:
    """`silu(x @ w.T + b)`"""
    x, w = te.placeholder((256, 1024), "float16", "x"), te.placeholder((512, 1024), "float16", "w")
    b = te.placeholder((512,), "float16", "b")
    y = topi.nn.dense(x, w, b)
    return te.create_prim_func([x, w, b, y * topi.sigmoid(y)])


def convolution() -> Any:
    """3x3 with padding, and a ReLU."""
    x, w = te.placeholder((1, 64, 28, 28), "float16", "x"), te.placeholder((64, 64, 3, 3), "float16", "w")
    return te.create_prim_func([x, w, topi.nn.relu(topi.nn.conv2d_nchw(x, w, 1, 1, 1))])


def four_bits() -> Any:
    """Eight weights to a word, and a scale for each 32."""
    x, words = te.placeholder((16, 1024), "float16", "x"), te.placeholder((512, 128), "uint32", "words")
    scales = te.placeholder((512, 32), "float16", "scales")

    def weight(n: Any, k: Any) -> Any:
        nibble = words[n, k // 8] >> (k % 8 * 4).astype("uint32") & tvm.tirx.const(15, "uint32")
        return (nibble.astype("float16") - tvm.tirx.const(7, "float16")) * scales[n, k // 32]

    return te.create_prim_func([x, words, scales, topi.nn.dense(x, te.compute((512, 1024), weight))])


def tensorized(func: Any, arch: str) -> Any:
    return tltoolkit.TensorizeMatmuls(arch)(tvm.IRModule({"main": func}))


def linear_for_hopper() -> Any:
    return tensorized(linear(), "sm_90")


def convolution_for_ada() -> Any:
    return tensorized(convolution(), "sm_89")


def four_bits_for_ada() -> Any:
    return tensorized(four_bits(), "sm_89")
