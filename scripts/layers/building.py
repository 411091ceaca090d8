"""Each layer as Relax legalises and fuses it, through our pass and through dlight."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, te, tirx, topi

import tltoolkit
from layers.cases import Layer
from tltoolkit.compiler.models import fused, with_default_schedules

_ops = relax.op


def _linear(x: Any, w: Any) -> Any:
    return _ops.matmul(x, _ops.permute_dims(w))


_GRAPHS: dict[str, Any] = {
    "plain": _linear,
    "gated": lambda x, w, b, u: _ops.nn.silu(_linear(x, w) + b) * u,
    "scores": lambda q, k: _ops.matmul(q, _ops.permute_dims(k, [0, 2, 1])),
    "values": _ops.matmul,
    "conv": lambda x, w, b: _ops.nn.relu(_ops.nn.conv2d(x, w, padding=1) + b),
}


def _four_bit_matmul(layer: Layer) -> Any:
    """Relax would leave the weights' decoding in a function of its own, and the product would be a plain one."""
    x, words, scales = (te.placeholder(*each, name) for each, name in zip(layer.inputs, "xws", strict=True))

    def weight(n: Any, k: Any) -> Any:
        nibble = words[n, k // 8] >> (k % 8 * 4).astype("uint32") & tirx.const(15, "uint32")
        return (nibble.astype("float16") - tirx.const(7, "float16")) * scales[n, k // 32]

    return te.create_prim_func([x, words, scales, topi.nn.dense(x, te.compute(layer.sizes[1:], weight))])


def function_of(layer: Layer) -> tvm.IRModule:
    if layer.kind == "q4":
        return tvm.IRModule({"main": _four_bit_matmul(layer)})
    if layer.symbolic:
        sizes: list[Any] = list(layer.sizes)
        sizes[0 if layer.kind == "plain" else 1] = tirx.Var("tokens", "int64")
        layer = replace(layer, sizes=tuple(sizes))
    inputs = layer.inputs
    builder, variables = (
        relax.BlockBuilder(),
        [relax.Var(f"x{at}", relax.TensorType(*x)) for at, x in enumerate(inputs)],
    )
    with builder.function("layer", variables):
        with builder.dataflow():
            result = builder.emit_output(_GRAPHS[layer.kind](*variables))
        builder.emit_func_output(result)
    (func,) = (each for each in fused(builder.get(), "sm_90").functions.values() if isinstance(each, tirx.PrimFunc))
    return tvm.IRModule({"main": func})


def build_layer(layer: Layer, folder: Path) -> None:
    """All three are compiled for sm_90, so that no side waits for the driver's compiler or gains from it."""
    mod = function_of(layer)
    for name, arch in (("hopper", "sm_90"), ("ada", "sm_89")):
        tensorize_matmuls: Any = tltoolkit.TensorizeMatmuls(arch)
        tltoolkit.build(tensorize_matmuls(mod), "sm_90").save(folder / layer.build / name)
    if not (folder / layer.build / "dlight").exists():
        theirs = tltoolkit.build(with_default_schedules(mod, "sm_89"), "sm_90", tir_pipeline="s_tir")
        theirs.save(folder / layer.build / "dlight")
