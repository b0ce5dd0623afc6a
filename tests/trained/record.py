"""Records transformers' greedy reply of a trained model, for check.sh.

Run it with PyTorch (a CPU build will do) and transformers 5.17.0. It downloads the model, and writes
greedy.sh beside itself.
"""

import shlex
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Why does a robot need a gyroscope?"
REPLY_TOKENS = 24

# The least lead of each chosen logit over the next. Rounding in f32 cannot close such a gap.
LEAST_MARGIN = 1e-2


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": PROMPT}], add_generation_prompt=True, return_tensors="pt"
    )
    output = model.generate(
        **prompt,
        do_sample=False,
        max_new_tokens=REPLY_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    best, second = torch.cat(output.logits).topk(2).values.T
    if (margin := float((best - second).min())) < LEAST_MARGIN:
        raise SystemExit(f"two tokens are only {margin} apart: choose another prompt")

    prompt_ids = prompt["input_ids"][0].tolist()
    reply_ids = output.sequences[0, len(prompt_ids) :].tolist()
    values = {
        "model": MODEL,
        "prompt": PROMPT,
        "prompt_ids": ",".join(map(str, prompt_ids)),
        "reply": tokenizer.decode(reply_ids, skip_special_tokens=True),
        "reply_ids": ",".join(map(str, reply_ids)),
        "reply_tokens": str(len(reply_ids)),
    }
    lines = [f"{name}={shlex.quote(value)}\n" for name, value in values.items()]
    Path(__file__).with_name("greedy.sh").write_text("# Written by record.py.\n" + "".join(lines))


if __name__ == "__main__":
    main()
