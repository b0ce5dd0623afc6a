"""Writes a shape with seeded weights for llama.cpp. Its arguments are SHAPE, BITS and OUT.

It runs as a module, in an environment of its own, which has the package `gguf`.
"""

import math
import sys

import gguf
import numpy as np

from harness.cpu.shapes import ATTENTION_INTERVAL, DELTA_DIM, SHAPES, TAPS, Shape

_BLOCK = 32
_TYPES = {4: "Q4_0", 8: "Q8_0", 16: "BF16"}


class _Model:
    def __init__(self, shape: Shape, bits: int, path: str) -> None:
        self._shape, self._bits = shape, bits
        self._file = gguf.GGUFWriter(path, shape.architecture)
        self._rng = np.random.default_rng(1)

    def write(self) -> None:
        shape = self._shape
        self._describe()
        self._matrix("token_embd", shape.vocabulary, shape.hidden)
        self._floats("output_norm.weight", 1, shape.hidden)
        for number in range(shape.layers):
            layer = f"blk.{number}"
            self._floats(f"{layer}.attn_norm.weight", 1, shape.hidden)
            if shape.delta_heads and (number + 1) % ATTENTION_INTERVAL:
                self._delta(layer)
            else:
                self._attention(layer)
            self._mlp(layer)
        self._file.write_header_to_file()
        self._file.write_kv_data_to_file()
        self._file.write_tensors_to_file()
        self._file.close()

    def _describe(self) -> None:
        shape, file = self._shape, self._file
        file.add_tokenizer_model("none")
        file.add_vocab_size(shape.vocabulary)
        file.add_context_length(8192)
        file.add_embedding_length(shape.hidden)
        file.add_block_count(shape.layers)
        file.add_feed_forward_length(shape.mlp)
        file.add_head_count(shape.heads)
        file.add_head_count_kv(shape.kv_heads)
        file.add_key_length(shape.head_dim)
        file.add_value_length(shape.head_dim)
        file.add_rope_dimension_count(shape.rope_dim)
        file.add_layer_norm_rms_eps(1e-6)
        if shape.delta_heads:
            file.add_rope_dimension_sections([11, 11, 10, 0])
            file.add_full_attention_interval(ATTENTION_INTERVAL)
            file.add_ssm_conv_kernel(TAPS)
            file.add_ssm_state_size(DELTA_DIM)
            file.add_ssm_group_count(shape.delta_heads)
            file.add_ssm_time_step_rank(shape.delta_heads)
            file.add_ssm_inner_size(shape.delta_heads * DELTA_DIM)

    def _attention(self, layer: str) -> None:
        shape = self._shape
        width, is_qwen = shape.heads * shape.head_dim, shape.delta_heads > 0
        # Qwen's map of the queries gives their gates too.
        self._matrix(f"{layer}.attn_q", width * (2 if is_qwen else 1), shape.hidden)
        for part in "kv":
            self._matrix(f"{layer}.attn_{part}", shape.kv_heads * shape.head_dim, shape.hidden)
        self._matrix(f"{layer}.attn_output", shape.hidden, width)
        for part in "qk" if is_qwen else "":
            self._floats(f"{layer}.attn_{part}_norm.weight", 1, shape.head_dim)

    def _delta(self, layer: str) -> None:
        heads, hidden = self._shape.delta_heads, self._shape.hidden
        width = heads * DELTA_DIM
        self._matrix(f"{layer}.attn_qkv", 3 * width, hidden)
        self._matrix(f"{layer}.attn_gate", width, hidden)
        self._matrix(f"{layer}.ssm_alpha", heads, hidden)
        self._matrix(f"{layer}.ssm_beta", heads, hidden)
        self._matrix(f"{layer}.ssm_out", hidden, width)
        self._floats(f"{layer}.ssm_conv1d.weight", 1 / TAPS, 3 * width, TAPS)
        self._floats(f"{layer}.ssm_dt.bias", 0, heads)
        self._floats(f"{layer}.ssm_a", -0.1, heads)
        self._floats(f"{layer}.ssm_norm.weight", 1, DELTA_DIM)

    def _mlp(self, layer: str) -> None:
        shape = self._shape
        norm = "post_attention_norm" if shape.delta_heads else "ffn_norm"
        self._floats(f"{layer}.{norm}.weight", 1, shape.hidden)
        self._matrix(f"{layer}.ffn_gate", shape.mlp, shape.hidden)
        self._matrix(f"{layer}.ffn_up", shape.mlp, shape.hidden)
        self._matrix(f"{layer}.ffn_down", shape.hidden, shape.mlp)

    def _floats(self, name: str, value: float, *sizes: int) -> None:
        self._file.add_tensor(name, np.full(sizes, value, np.float32))

    def _matrix(self, name: str, outputs: int, inputs: int) -> None:
        """Weights up to 1/√inputs, so that no activation overflows or becomes subnormal."""
        kind, largest = gguf.GGMLQuantizationType[_TYPES[self._bits]], 1 / math.sqrt(inputs)
        if self._bits == 16:
            floats = (2 * self._rng.random((outputs, inputs), np.float32) - 1) * largest
            stored = (floats.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
        else:
            # A block is its scale in f16, and then its codes.
            sizes = (outputs, inputs // _BLOCK, 2 + _BLOCK * self._bits // 8)
            blocks = self._rng.integers(0, 256, sizes, np.uint8)
            blocks[..., :2] = np.array([largest / 2 ** (self._bits - 1)], np.float16).view(np.uint8)
            stored = blocks.reshape(outputs, -1)
        self._file.add_tensor(f"{name}.weight", stored, raw_dtype=kind)


if __name__ == "__main__":
    _Model(SHAPES[sys.argv[1]], int(sys.argv[2]), sys.argv[3]).write()
