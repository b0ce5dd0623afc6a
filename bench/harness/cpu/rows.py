"""The section's rows, and their targets."""

import os
from dataclasses import dataclass
from statistics import fmean, median

from harness.cpu.contenders import LLAMA_SETTINGS, Llama, Ours
from harness.cpu.shapes import SHAPES
from harness.cpu.tools import Tools
from harness.report import Cell, Row

STEP = "kda-32x128"

_TARGET_COPIES = 2
_TARGET_CONTEXT, _SHORT_CONTEXT = 2048, 0
_STEP_TURNS, _OUR_RUNS_IN_A_TURN = 15, 5
_TOKENS_IN_A_RUN = 16


@dataclass(frozen=True)
class Decoding:
    """A model at a context."""

    shape: str
    bits: int
    context: int

    @property
    def name(self) -> str:
        """Of its row."""
        return f"{self.shape}-{'bf16' if self.bits == 16 else f'q{self.bits}'}-at-{self.context}"


DECODINGS = [
    Decoding(shape, bits, context)
    for shape in SHAPES
    for bits in (4, 8, 16)
    for context in (_TARGET_CONTEXT, _SHORT_CONTEXT)
    if bits < 16 or context == _SHORT_CONTEXT
]


def step(tools: Tools) -> Row:
    """The fused step beside a copy of its state."""
    with Ours(tools, "step") as ours:
        for _ in range(_STEP_TURNS):
            ours.take_turn()
    ours_us, copy_us = median(ours.samples_us["ours"]), median(ours.samples_us["limit"])
    cells = {
        "copy": Cell(f"{copy_us:.1f}", {"median_us": copy_us}),
        "ours": Cell(
            f"{ours_us:.1f} ({ours_us / copy_us:.2f} copies)",
            {"median_us": ours_us},
            met=ours_us <= _TARGET_COPIES * copy_us,
        ),
    }
    target = f"<= {_TARGET_COPIES} copies"
    return Row(STEP, cells, target, f"{ours.facts['bodies']} bodies", ours.facts)


def token(tools: Tools, decoding: Decoding) -> Row:
    """Decoding beside llama.cpp, and beside a read of the token's bytes."""
    shape, bits, threads = decoding.shape, decoding.bits, len(os.sched_getaffinity(0))
    work = (threads, decoding.context, _TOKENS_IN_A_RUN)
    with Ours(tools, "model", tools.image(shape, bits), *work) as ours:
        llama = Llama(tools, tools.gguf(shape, bits), *work)
        for settings in LLAMA_SETTINGS:
            for _ in range(_OUR_RUNS_IN_A_TURN):
                ours.take_turn()
            llama.take_turn(settings)

    ours_us, (settings, llama_us) = median(_run_means(ours.samples_us["ours"])), llama.quickest()
    limit_us = median(ours.samples_us["limit"])
    has_target = bits < 16 and decoding.context == _TARGET_CONTEXT
    cells = {
        "limit": _cell(limit_us, f"{ours.facts['bytes'] / limit_us / 1e3:.0f} GB/s"),
        "llama.cpp": _cell(llama_us, f"commit {llama.commit}, {settings}"),
        "ours": _cell(ours_us, f"{llama_us / ours_us:.2f}x, {limit_us / ours_us:.0%} of the limit"),
    }
    cells["ours"].met = ours_us <= llama_us if has_target else None
    target = "<= llama.cpp" if has_target else ""
    return Row(decoding.name, cells, target, figures={"threads": threads, **ours.facts})


def _run_means(samples_us: list[float]) -> list[float]:
    """`llama-bench` gives only the mean of each run, so ours are taken likewise."""
    starts = range(0, len(samples_us), _TOKENS_IN_A_RUN)
    return [fmean(samples_us[start : start + _TOKENS_IN_A_RUN]) for start in starts]


def _cell(median_us: float, remark: str) -> Cell:
    return Cell(f"{median_us / 1e3:.2f} ({remark})", {"median_us": median_us})
