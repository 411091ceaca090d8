"""Split `relax.nn.attention` into its two products and a softmax.

TVM legalises it to one function with four reductions, and no kernel of ours or of dlight's puts that on Tensor Cores.
"""

from functools import partial
from typing import Any

from tvm import relax, te, tirx, topi

from tltoolkit.tir.graph.rewriting import call_rewriter, has_known_shape
from tltoolkit.tir.ir import op_name, provably_equal

_WIDE = "float32"


def _scores(q: Any, k: Any, bias: Any = None, *, scale: Any, causal_mask: str | None) -> Any:
    """`q` and `k` are [batch, token, head, depth]. The result is [batch, head, query, key]."""
    (batch, queries, heads, depth), keys = q.shape, k.shape[1]
    shape, d = (batch, heads, queries, keys), te.reduce_axis((0, depth), "d")
    sums = te.compute(
        shape, lambda b, h, i, j: te.sum(q[b, i, h, d].astype(_WIDE) * k[b, j, h, d].astype(_WIDE), d), "sums"
    )
    factor = 1 / tirx.sqrt(depth.astype(_WIDE)) if scale is None else tirx.const(scale.value, _WIDE)
    scaled = topi.multiply(sums, factor)
    biased = scaled if bias is None else topi.add(scaled, bias.astype(_WIDE))

    def masked(b: Any, h: Any, i: Any, j: Any) -> Any:
        score = biased[b, h, i, j].astype(q.dtype)
        last_key = i + tirx.abs(queries - keys) if causal_mask == "BottomRight" else i
        return tirx.Select(j <= last_key, score, tirx.min_value(str(q.dtype))) if causal_mask else score

    return te.compute(shape, masked, "scores")


def _mixed(weights: Any, v: Any) -> Any:
    batch, heads, queries, keys = weights.shape
    j = te.reduce_axis((0, keys), "j")

    def total(b: Any, i: Any, h: Any, d: Any) -> Any:
        return te.sum(weights[b, h, i, j].astype(_WIDE) * v[b, j, h, d].astype(_WIDE), j)

    return te.compute((batch, queries, heads, v.shape[3]), total, "sums").astype(v.dtype)


def _split(call: Any, builder: relax.BlockBuilder) -> Any:
    if op_name(call) not in ("nn.attention", "nn.attention_bias") or not all(map(has_known_shape, call.args)):
        return call
    (q, k, v, *bias), attrs = call.args, call.attrs
    is_16_bit = str(q.ty.dtype.dtype) in ("float16", "bfloat16")
    has_own_keys = provably_equal(q.ty.shape[2], k.ty.shape[2])
    is_known_mask = attrs.causal_mask in (None, "TopLeft", "BottomRight") and attrs.window_size is None
    if not (is_16_bit and has_own_keys and is_known_mask):
        return call
    compute = partial(_scores, scale=attrs.scale, causal_mask=attrs.causal_mask)
    scores = builder.emit_te(compute, q, k, *bias, primfunc_name_hint="attention_scores")
    weights = builder.emit(relax.op.nn.softmax(scores))
    return builder.call_te(_mixed, weights, v, primfunc_name_hint="attention_values")


def SplitAttention() -> Any:
    return call_rewriter("SplitAttention", _split)
