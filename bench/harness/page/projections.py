"""What each Jetson might decode, from its specifications and our rate on a few SMs of another GPU."""

from dataclasses import dataclass

from harness.page.figures import Figures
from harness.page.markdown import grid
from harness.page.names import label

_EFFICIENCY = 0.8
_MODELS = ("qwen3.5-0.8b-q4", "qwen3.5-2b-q4", "qwen3.5-4b-q4")
_FEW_SMS, _MORE_SMS = 8, 16
_TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class _Board:
    name: str
    sms: int
    clock_ghz: float
    memory_gb_s: int
    published: tuple[float | None, ...] = (None,) * len(_MODELS)
    """TensorRT-Edge-LLM 0.10's tokens/s for each model, at 4 bits and 2,048 tokens of context."""


_BOARDS = (
    _Board("Xavier NX", 6, 1.1, 60),
    _Board("AGX Xavier", 8, 1.38, 137),
    _Board("Orin Nano 8 GB", 8, 0.625, 68, (57.5, 29.0, None)),
    _Board("Orin Nano, Super mode", 8, 1.02, 102, (57.5, 29.0, None)),
    _Board("Orin NX 16 GB", 8, 0.92, 102, (92.8, 47.0, 26.6)),
    _Board("AGX Orin 64 GB", 16, 1.3, 205, (153.7, 81.8, 46.2)),
    _Board("Thor T5000", 20, 1.57, 273, (232.5, 122.5, 69.8)),
)


def parts(figures: Figures) -> dict[str, str]:
    """A table for each model that has been measured, with the arithmetic in its cells."""
    tables = []
    for index, model in enumerate(_MODELS):
        lines = []
        for board in _BOARDS:
            entry = figures.row(
                "models", f"{model}-{_FEW_SMS if board.sms <= _FEW_SMS else _MORE_SMS}sms"
            )
            if rate := entry.get("ours", "bytes_per_clock_per_sm"):
                arithmetic = _project(board, round(rate, 1), entry.figures["token_bytes"])
                published = board.published[index]
                lines.append([board.name, *arithmetic, f"{published:.1f}" if published else ""])
        header = ["Memory, GB/s", "SMs, GB/s", "Projected tokens/s", "TensorRT-Edge-LLM, published"]
        tables.append(grid([label(model), *header], lines))
    return {"efficiency": f"{_EFFICIENCY:.0%}", "projections": "\n\n".join(dict.fromkeys(tables))}


def _project(board: _Board, rate: float, token_bytes: int) -> list[str]:
    memory_gb_s, sms_gb_s = board.memory_gb_s * _EFFICIENCY, board.sms * board.clock_ghz * rate
    least_gb_s, token_gb = min(memory_gb_s, sms_gb_s), token_bytes / 1e9
    return [
        f"{board.memory_gb_s} {_TIMES} {_EFFICIENCY} = {memory_gb_s:.1f}",
        f"{board.sms} {_TIMES} {board.clock_ghz} {_TIMES} {rate} = {sms_gb_s:.1f}",
        f"{least_gb_s:.1f} / {token_gb:.3f} = {least_gb_s / token_gb:.0f}",
    ]
