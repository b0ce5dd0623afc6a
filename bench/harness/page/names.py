"""What the page calls a row, as plain text."""

import re

_WORDS = {
    "q4": "4 bits",
    "q8": "8 bits",
    "kda": "KDA",
    "gdn": "GDN",
    "kimi": "Kimi-Linear",
    "cartpole": "The cart-pole's",
}
_SHAPES = {"kimi-linear-48b-4": "Kimi-Linear, 4 layers", "qwen3.5-": "Qwen3.5-"}
_ROLES = re.compile(r"^policy-|-(\d*sms|peer|slots|growth|launches|memory|error|share|gain)\b")


def label(name: str) -> str:
    """`kda-1x32` is `KDA, 1 x 32`. What the table says of all its rows is left out."""
    name = _ROLES.sub("", name)
    for prefix, shape in _SHAPES.items():
        if name.startswith(prefix):
            size, _, format = name.removeprefix(prefix).partition("-")
            return f"{shape}{size.upper()}, {_word(format)}"
    return ", ".join(map(_word, name.split("-")))


def _word(word: str) -> str:
    if re.fullmatch(r"[\d.]+b", word):
        return f"Qwen3.5-{word.upper()}"
    word = re.sub(r"(?<=\d)x(?=\d)", " \N{MULTIPLICATION SIGN} ", _WORDS.get(word, word))
    return re.sub(r"^batch(?=\d)", "batch ", word)
