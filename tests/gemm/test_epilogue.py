"""How an epilogue is read, and that the bounds on its result pass rounding and nothing else."""

import math

import numpy as np
import pytest

from tltoolkit.errors import InputError
from tltoolkit.gemm import Gemm, fused_reference, reference
from tltoolkit.gemm.epilogue import EpilogueStep, parse_epilogue
from tltoolkit.isa.arrays import numpy_dtype

ALL_STEPS = "bias,gelu,scale,residual,silu,gate,relu"
TYPES = [("f16", "f16"), ("f16", "f32"), ("bf16", "bf16"), ("e4m3", "f16"), ("s8", "bf16")]


@pytest.mark.parametrize("text", ["bias,silu,bias", " Bias + SiLU+BIAS ", "bias swish, bias,"])
def test_spellings(text):
    assert parse_epilogue(text) == (EpilogueStep.BIAS, EpilogueStep.SILU, EpilogueStep.BIAS)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"epilogue": "bias,tanh"}, "'tanh' is not a step.*bias, scale, residual, gate, relu, gelu, silu"),
        ({"epilogue": " , "}, "is not a step"),
        ({"epilogue": "none,bias"}, "none alone"),
        ({"epilogue": "relu," * 9}, "the limit is 8"),
        *(({"batch": text}, "from 1 to 65536") for text in ("0", "-1", "2.5", "", "65537", "9" * 5000)),
        ({"batch": "65536"}, r"2\^36 elements"),
    ],
)
def test_refusals(option, words):
    with pytest.raises(InputError, match=words):
        Gemm.parse("4096", **option)


def test_json_adds_keys_only_for_what_there_is():
    plain, fused = Gemm.parse("16", batch="1", epilogue="None"), Gemm.parse("16", batch="3", epilogue="bias,gate,bias")
    assert plain == Gemm.parse("16") and not {"batch", "epilogue"} & plain.to_json().keys()
    assert fused.to_json() == plain.to_json() | {"batch": 3, "epilogue": ["bias", "gate", "bias"]}
    assert Gemm.from_json(fused.to_json()) == fused
    assert [each[:2] for each in fused.further_inputs] == [("bias", (16,)), ("gate", (3, 16, 16)), ("bias2", (16,))]


def computed(gemm, steps, sums, inputs):
    """As a kernel would: every operation is rounded to the output type."""
    dtype, inputs = numpy_dtype(gemm.out.storage), iter(inputs)
    x, half = sums.astype(dtype), dtype.type(0.5)
    for step in steps:
        if step == "gelu":
            x = x * (half + np.vectorize(math.erf)((x * dtype.type(0.5**0.5)).astype(float)).astype(dtype) * half)
        elif step == "silu":
            x = x * np.exp(-np.logaddexp(0, -x.astype(float))).astype(dtype)
        elif step == "relu":
            x = np.maximum(x, dtype.type(0))
        else:
            x = x + next(inputs) if step in ("bias", "residual") else x * next(inputs)
    assert x.dtype == dtype
    return x


@pytest.mark.parametrize("draw", ["small_integers", "random_inputs"])
@pytest.mark.parametrize(("dtype", "out"), TYPES)
def test_the_bounds_pass_rounding_and_fail_each_mistake(dtype, out, draw):
    gemm, rng = Gemm.parse("24x40x512", dtype, out=out, batch="2", epilogue=ALL_STEPS), np.random.default_rng(0)
    sums = reference.product(gemm, *getattr(reference, draw)(gemm, rng))
    bias, scale, residual, gate = inputs = getattr(fused_reference, draw)(gemm, rng)
    expected = fused_reference.finish(gemm, sums, inputs, reference.tolerance(gemm) if draw == "random_inputs" else 0)
    by_step = dict(zip(gemm.steps_with_inputs, inputs, strict=True))

    def wrong(steps=gemm.epilogue, sums=sums, inputs=inputs):
        return fused_reference.compare(computed(gemm, steps, sums, inputs), expected).wrong

    assert wrong() == 0
    for dropped in gemm.epilogue:
        kept = [step for step in gemm.epilogue if step is not dropped]
        assert wrong(kept, inputs=[by_step[step] for step in kept if step in by_step]) > 20, dropped
    assert wrong(sums=sums[::-1]) > 20
    assert wrong(inputs=[np.roll(bias, 1), scale, residual, gate]) > 20
    assert wrong(inputs=[bias, scale, residual[[0, 0]], gate]) > 20


@pytest.mark.parametrize("out", ["f16", "bf16", "f32"])
@pytest.mark.parametrize(("asked", "done"), [("gelu", "relu"), ("gelu", "silu"), ("silu", "relu")])
def test_one_activation_does_not_pass_for_another(asked, done, out):
    gemm = Gemm.parse("32x32x4096", out=out, epilogue=asked)
    sums = reference.product(gemm, *reference.small_integers(gemm, np.random.default_rng(0)))
    assert fused_reference.compare(computed(gemm, [done], sums, []), fused_reference.finish(gemm, sums, [])).wrong


@pytest.mark.parametrize(("dtype", "out"), [("f16", "f16"), ("f16", "f32"), ("s8", "s32")])
def test_without_a_smooth_step_small_integers_must_be_exact(dtype, out):
    gemm, rng = Gemm.parse("16x16x64", dtype, out=out, epilogue="scale,bias,relu,gate"), np.random.default_rng(0)
    sums = reference.product(gemm, *reference.small_integers(gemm, rng))
    assert not fused_reference.finish(gemm, sums, fused_reference.small_integers(gemm, rng)).bounds.any()
