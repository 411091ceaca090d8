"""The shapes of linear layers in public models, from their published configurations."""

import random

MODELS = {
    # width, the width of Q, K and V together, the MLP's width, vocabulary
    "BERT-base": (768, 2304, 3072, 30528),
    "BERT-large": (1024, 3072, 4096, 30528),
    "GPT-2 XL": (1600, 4800, 6400, 50304),
    "ViT-H": (1280, 3840, 5120, None),
    "Llama-3.2-1B": (2048, 3072, 8192, 128256),
    "Phi-3-mini": (3072, 9216, 8192, 32064),
    "Qwen2-7B": (3584, 4608, 18944, None),
    "Llama-2-7B": (4096, 12288, 11008, 32000),
    "Llama-3-8B": (4096, 6144, 14336, None),
    "Llama-2-13B": (5120, 15360, 13824, 32000),
    "Llama-3-70B": (8192, 10240, 28672, None),
}
"""BERT's and GPT-2's vocabularies are padded to a multiple of 64, as training code does."""
TOKENS = (1, 8, 32, 64, 128, 197, 256, 384, 512, 777, 1024, 1500, 2048, 3000, 4096, 8192)
_MOST_PRODUCTS = 2**39


def random_layers(count: int, seed: int) -> list[str]:
    """Different shapes, each as MxNxK with the tokens as M."""
    rng, shapes = random.Random(seed), dict[str, None]()
    while len(shapes) < count:
        width, qkv, mlp, vocabulary = rng.choice(list(MODELS.values()))
        n, k = rng.choice([(qkv, width), (width, width), (mlp, width), (width, mlp), (vocabulary or mlp, width)])
        if (m := rng.choice(TOKENS)) * n * k <= _MOST_PRODUCTS:
            shapes[f"{m}x{n}x{k}"] = None
    return list(shapes)


HELD_OUT, FITTED = random_layers(20, seed=0), random_layers(65, seed=1)
"""Those whose tiles `gpu_tiles.py` times."""
BENCHMARKED = [each for each in random_layers(60, seed=2) if each not in HELD_OUT + FITTED][:20]
"""Those whose speed we report. The cost model has seen none of them."""
