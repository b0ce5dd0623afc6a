"""Sizes from published models."""

# Qwen3.5-4B. The vocabulary is that of the whole family.
HIDDEN, MLP, VOCABULARY = 2560, 9216, 248_320
KEY_HEADS, HEADS, HEAD_DIM = 16, 32, 128

# Qwen3.5-0.8B.
SMALL_HIDDEN, SMALL_MLP = 1024, 3584

# Kimi-Linear-48B, which also has 32 heads of 128.
KIMI_HIDDEN, EXPERTS, EXPERT_WIDTH, ROUTES, ROUTE_SCALE = 2304, 256, 1024, 8, 2.446

# Mamba-2 2.7B.
MAMBA_HEADS, MAMBA_HEAD_DIM, MAMBA_STATE = 80, 64, 128

# For the ops that only a prompt or training needs.
PROMPT_TOKENS, TRAINING_TOKENS = 64, 256
