"""transformers' Qwen3.5 text model in bf16 with FLA: a prompt, up to its first greedy token.

It has FLA's chunk kernels, convolution and gated norm, and no attention mask, so that PyTorch can
use its flash attention or cuDNN's. It fills a static cache, and computes the last logits only.

The check holds the eager run against transformers' plain PyTorch, and the graph against that run.
"""

import functools
import inspect
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

from harness.accuracy import relative_errors, worst_within
from harness.contenders import fla_kernels as fla
from harness.contenders.transformers import (
    GRAPH_TOLERANCE,
    PLAIN_TOLERANCE,
    modelling,
    random_model,
)
from harness.delta import TAPS
from harness.jobs.sizes import HEAD_DIM, KEY_HEADS
from harness.matrices import PRODUCTS
from harness.search import Axes, Replay, Settings, Variant
from harness.timing import Timing

_AXES: Axes = {"attention": ("flash", "cudnn"), "blas": PRODUCTS["blas"], **fla.LONG_NORM}
LIKELIEST: Settings = {name: values[0] for name, values in _AXES.items()}


class TransformersPrompt:
    """A prompt of random tokens, as a walk of one layer."""

    def __init__(self, tokens: int, device: str = "cuda") -> None:
        transformers, self._model = import_module("transformers"), random_model(device)
        with torch.device(device):
            self._cache = transformers.StaticCache(self._model.config, max_cache_len=tokens)
            self._prompt = torch.randint(self._model.config.vocab_size, (1, tokens))
            self._positions = torch.arange(tokens)[None]
        plain = ("torch_chunk_gated_delta_rule", "causal_conv1d_fn")
        functions = {name: inspect.unwrap(getattr(modelling(), name)) for name in plain}
        with patch.multiple(modelling(), **functions):
            self._plain_logits = self._read()[0].double()

    def axes(self) -> Axes:
        """The kernel of attention, the library that multiplies, and the norm's tile."""
        return _AXES

    def variant(self, settings: Settings) -> Variant:
        """The prompt with these settings."""
        captured: dict[int, torch.Tensor] = {}

        def launch(layer: int) -> None:
            with _tuned(settings):
                captured[layer] = self._read()[0]

        def check(replay: Replay) -> Mapping[str, float]:
            with _tuned(settings):
                eager, eager_error = self._read_checked()
            captured[0].fill_(torch.nan)
            replay()
            of_graph = relative_errors(captured[0], eager.double())
            graph_error = worst_within("graph", [of_graph], GRAPH_TOLERANCE)
            return {"eager_error": eager_error, "graph_error": graph_error}

        return Variant(launch, check)

    def time_eagerly(self, settings: Settings, runs: int) -> Timing:
        """Checks, and then times without a graph, by the host's clock, until the token is there."""
        samples_us = []
        with _tuned(settings):
            self._read_checked()
            for _ in range(runs):
                start_s = time.perf_counter()
                self._read()[1].item()
                samples_us.append(1e6 * (time.perf_counter() - start_s))
        return Timing.of(samples_us)

    def _read_checked(self) -> tuple[torch.Tensor, float]:
        logits = self._read()[0]
        errors = relative_errors(logits, self._plain_logits)
        return logits, worst_within("eager run", [errors], PLAIN_TOLERANCE)

    def _read(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The last logits and their token. The cache's own `reset` would also write zeros."""
        for layer in self._cache.layers:
            if hasattr(layer, "recurrent_states"):
                layer.has_previous_state[0] = False
            else:
                layer.cumulative_length.zero_()
        masks = {"full_attention": None, "linear_attention": None}
        options = {"past_key_values": self._cache, "use_cache": True, "logits_to_keep": 1}
        logits = self._model(self._prompt, masks, self._positions, **options).logits[0]
        return logits, logits.argmax(-1)


def rehearse(tokens: int, device: str = "cuda") -> None:
    """Calls FLA as the model does, without the seconds that transformers takes to import."""
    width = KEY_HEADS * HEAD_DIM
    empty = functools.partial(torch.empty, dtype=torch.bfloat16, device=device)
    mixed = _convolve(empty(1, tokens, 3 * width).mT, empty(3 * width, TAPS)).mT
    q_k_v = (it.unflatten(-1, (KEY_HEADS, HEAD_DIM)) for it in mixed.chunk(3, -1))
    beta = empty(1, tokens, KEY_HEADS)
    outputs, _ = _in_chunks(*q_k_v, g=beta.float(), beta=beta)
    for tile in fla.LONG_NORM["norm_tile"]:
        fla.gated_norm(outputs, outputs, empty(HEAD_DIM), "silu", {"norm_tile": tile})


@contextmanager
def _tuned(settings: Settings) -> Iterator[None]:
    def gated_norm(norm: Any, x: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return fla.gated_norm(x, z, norm.weight, "silu", settings, norm.variance_epsilon)

    torch.backends.cuda.preferred_blas_library(settings["blas"])
    attention = import_module("torch.nn.attention")
    backend = getattr(attention.SDPBackend, f"{settings['attention']}_attention".upper())
    with (
        patch.object(modelling(), "causal_conv1d_fn", _convolve),
        patch.object(modelling(), "torch_chunk_gated_delta_rule", _in_chunks),
        patch.object(modelling().Qwen3_5RMSNormGated, "forward", gated_norm),
        attention.sdpa_kernel(backend),
    ):
        yield


def _convolve(
    x: torch.Tensor, weight: torch.Tensor, *_bias: object, **_silu: object
) -> torch.Tensor:
    return fla.convolve_all(x.mT, weight).mT


def _in_chunks(
    *q_k_v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    initial_state: torch.Tensor | None = None,
    **_others: object,
) -> tuple[torch.Tensor, torch.Tensor]:
    """As transformers calls it, but with no way back to plain PyTorch."""
    options = {"initial_state": initial_state, "use_qk_l2norm_in_kernel": True}
    return fla.in_chunks("gdn", *q_k_v, g=g, beta=beta, **options)
