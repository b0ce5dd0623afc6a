"""transformers' Qwen3.5 text model in bf16 with FLA: one greedy step, captured in a CUDA graph.

The cache is static and holds random values, and each replay takes the token that fills it.
transformers finds FLA's recurrent kernel by itself. Its convolution wants causal-conv1d, which has
no wheel, so it gets FLA's. The `tuned` form also has FLA's gated norm, and leaves out the mask,
which a full cache does not need and which keeps PyTorch from its flash attention.

The check counts FLA's launches, holds the eager step against transformers' plain PyTorch, and
holds the graph against the eager step.
"""

import functools
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

from harness.accuracy import relative_errors, worst_within
from harness.contenders import fla_kernels as fla
from harness.errors import CheckError
from harness.jobs import sizes
from harness.matrices import PRODUCTS
from harness.search import Axes, Replay, Settings, Variant

_SMALLEST = {
    "vocab_size": sizes.VOCABULARY,
    "hidden_size": sizes.SMALL_HIDDEN,
    "intermediate_size": sizes.SMALL_MLP,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "linear_num_value_heads": sizes.KEY_HEADS,
    "tie_word_embeddings": True,
}
_FLA_KERNELS = {
    "fla.ops.gated_delta_rule.fused_recurrent": "fused_recurrent_gated_delta_rule_fwd_kernel",
    "fla.modules.causal_conv1d.ops": "causal_conv1d_update_kernel",
}
_TILES = {name: values[0] for name, values in {**fla.CONVOLUTION, **fla.NORM}.items()}
# The two paths round to bf16 at different places, through all the layers.
PLAIN_TOLERANCE, GRAPH_TOLERANCE = 0.12, 1e-3


def modelling() -> Any:
    """The model's module. The first call takes seconds."""
    return import_module("transformers.models.qwen3_5.modeling_qwen3_5")


def random_model(device: str) -> Any:
    """Qwen3.5-0.8B's shape with seeded weights."""
    transformers = import_module("transformers")
    config = transformers.Qwen3_5TextConfig(**_SMALLEST)
    torch.manual_seed(1)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        ).eval()


class Qwen:
    """Qwen3.5-0.8B's shape with random weights, one token short of a full context."""

    def __init__(self, context: int, device: str = "cuda") -> None:
        transformers, self._model = import_module("transformers"), random_model(device)
        with torch.device(device):
            self._cache = transformers.StaticCache(self._model.config, max_cache_len=context)
            self._token, self._position = torch.tensor([[1]]), torch.tensor([[context - 1]])
            self._mask = torch.ones(1, 1, 1, context, dtype=torch.bool)
            self._lengths: list[torch.Tensor] = []
            self._states: list[torch.Tensor] = []
            for index, layer in enumerate(self._model.model.layers):
                self._fill(index, layer, context - 1)
        self._first_states = [state.clone() for state in self._states]
        self.recurrent_layers = len(self._states) // 2
        plain = ("torch_recurrent_gated_delta_rule", "causal_conv1d_update")
        functions = {name: inspect.unwrap(getattr(modelling(), name)) for name in plain}
        with patch.multiple(modelling(), **functions):
            self.plain_logits = self.step(is_masked=True)

    def rewind(self) -> None:
        """Puts the states back."""
        torch._foreach_copy_(self._states, self._first_states)

    def step(self, is_masked: bool) -> torch.Tensor:
        """Gives the logits, picks a token, and takes the caches' last position back."""
        masks = {"full_attention": self._mask if is_masked else None, "linear_attention": None}
        logits = self._model(
            self._token, masks, self._position, past_key_values=self._cache, use_cache=True
        ).logits
        logits.argmax(-1)
        torch._foreach_sub_(self._lengths, 1)
        return logits[0]

    def _fill(self, index: int, layer: Any, positions: int) -> None:
        config, cached = self._model.config, self._cache.layers[index]
        if mixer := getattr(layer, "linear_attn", None):
            window = torch.randn(1, mixer.conv_dim, mixer.conv_kernel_size).bfloat16()
            state = 0.1 * torch.randn(1, mixer.num_v_heads, mixer.head_k_dim, mixer.head_v_dim)
            cached.update_conv_state(window)
            cached.update_recurrent_state(state)
            self._states += [cached.conv_states[0], cached.recurrent_states[0]]
        else:
            entries = torch.randn(2, 1, config.num_key_value_heads, positions, config.head_dim)
            cached.update(*entries.bfloat16())
            self._lengths.append(cached.cumulative_length)


class Transformers:
    """The step, as a walk of one layer."""

    def __init__(self, qwen: Qwen, is_tuned: bool) -> None:
        self._qwen, self._is_tuned = qwen, is_tuned

    def axes(self) -> Axes:
        """The library that multiplies."""
        return {"blas": PRODUCTS["blas"]}

    def variant(self, settings: Settings) -> Variant:
        """The step with these settings."""
        torch.backends.cuda.preferred_blas_library(settings["blas"])
        captured: dict[int, torch.Tensor] = {}

        def launch(layer: int) -> None:
            captured[layer] = self._step()

        def check(replay: Replay) -> Mapping[str, float]:
            self._qwen.rewind()
            with _counting_launches() as launches:
                eager = self._step()
            for name in _FLA_KERNELS.values():
                if launches[name] != self._qwen.recurrent_layers:
                    raise CheckError(f"FLA's {name} ran {launches[name]} times in a step")
            self._qwen.rewind()
            captured[0].fill_(torch.nan)
            replay()
            of_eager = relative_errors(eager, self._qwen.plain_logits.double())
            of_graph = relative_errors(captured[0], eager.double())
            return {
                "eager_error": worst_within("eager step", [of_eager], PLAIN_TOLERANCE),
                "graph_error": worst_within("graph", [of_graph], GRAPH_TOLERANCE),
            }

        return Variant(launch, check)

    def _step(self) -> torch.Tensor:
        with ExitStack() as patches:
            patches.enter_context(patch.object(modelling(), "causal_conv1d_update", _convolve))
            if self._is_tuned:
                norm = modelling().Qwen3_5RMSNormGated
                patches.enter_context(patch.object(norm, "forward", _gated_norm))
            return self._qwen.step(is_masked=not self._is_tuned)


def _convolve(
    x: torch.Tensor, window: torch.Tensor, weight: torch.Tensor, *_bias_and_silu: object
) -> torch.Tensor:
    return fla.convolve(x.squeeze(-1), window, weight, _TILES).unsqueeze(-1)


def _gated_norm(norm: Any, x: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return fla.gated_norm(x, z, norm.weight, "silu", _TILES, norm.variance_epsilon)


@contextmanager
def _counting_launches() -> Iterator[Counter[str]]:
    """By Triton's own hooks: a profiler would slow every later launch of this process."""
    launches: Counter[str] = Counter()

    def note(name: str, /, *_arguments: object, **_named: object) -> None:
        launches[name] += 1

    with ExitStack() as hooks:
        for module, name in _FLA_KERNELS.items():
            kernel = getattr(import_module(module), name)
            while not hasattr(kernel, "pre_run_hooks"):
                kernel = kernel.fn
            hooks.enter_context(
                patch.object(kernel, "pre_run_hooks", [functools.partial(note, name)])
            )
        yield launches
