"""The models that are decoded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """A model whose embedding is its output map too."""

    source: str
    """What we pack."""
    architecture: str
    """As llama.cpp calls it."""
    vocabulary: int
    hidden: int
    layers: int
    mlp: int
    heads: int
    kv_heads: int
    head_dim: int
    rope_dim: int
    delta_heads: int = 0
    """If there are any, all layers but every `ATTENTION_INTERVAL`-th are Gated DeltaNet."""


ATTENTION_INTERVAL, DELTA_DIM, TAPS = 4, 128, 4

SHAPES = {
    "smollm2-135m": Shape(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "llama",
        vocabulary=49_152,
        hidden=576,
        layers=30,
        mlp=1536,
        heads=9,
        kv_heads=3,
        head_dim=64,
        rope_dim=64,
    ),
    "qwen3.5-0.8b": Shape(
        "seeded:qwen3.5-0.8b",
        "qwen35",
        vocabulary=248_320,
        hidden=1024,
        layers=24,
        mlp=3584,
        heads=8,
        kv_heads=2,
        head_dim=256,
        rope_dim=64,
        delta_heads=16,
    ),
}
