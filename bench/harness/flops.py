"""The useful arithmetic of a prompt in Qwen3.5-0.8B's shape, at 2 operations for a multiply-add."""

from harness.jobs.sizes import HEAD_DIM, KEY_HEADS, SMALL_HIDDEN, SMALL_MLP, VOCABULARY

_GDN_LAYERS, _ATTENTION_LAYERS = 18, 6
_QUERY_WIDTH, _KEY_WIDTH = 8 * 256, 2 * 256


def of_prompt(tokens: int) -> int:
    """The layers for every token, attention's half square, and the output map once."""
    # q, k, v, z and the output; the two gates; and the state's three products.
    gdn = SMALL_HIDDEN * KEY_HEADS * (5 * HEAD_DIM + 2) + 3 * KEY_HEADS * HEAD_DIM**2
    # The query, its gate and the output; the key and the value.
    attention = SMALL_HIDDEN * (3 * _QUERY_WIDTH + 2 * _KEY_WIDTH)
    mlp = 3 * SMALL_HIDDEN * SMALL_MLP
    per_token = _GDN_LAYERS * (gdn + mlp) + _ATTENTION_LAYERS * (attention + mlp)
    per_pair, pairs = _ATTENTION_LAYERS * 2 * _QUERY_WIDTH, tokens * (tokens + 1) // 2
    return 2 * (tokens * per_token + pairs * per_pair + SMALL_HIDDEN * VOCABULARY)
