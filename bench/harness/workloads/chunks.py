"""The delta rule over many tokens, beside FLA's chunk kernels: its speed, and its error against f64.

For the errors, both sides round their outputs to bf16 exactly once: FLA's chunk kernels do it
themselves, before a norm in f64, and ours are rounded at the end. Since that rounding can be most
of the error, ours is also given without it, and the states are never rounded.
"""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch

from harness import verdicts
from harness.accuracy import relative_error
from harness.contenders import fla_chunks
from harness.contenders.fla_chunks import FlaChunks
from harness.contenders.ours import Column
from harness.contenders.pieces import OurPieces
from harness.delta import Shape
from harness.errors import CheckError, describe
from harness.precompile import Rehearsal
from harness.race import race
from harness.report import TIMES, Cell, Row, Table
from harness.search import Contender
from harness.sequence import Sequence
from harness.session import Session

_TOKENS, _LAYERS, _TARGET_SPEED = 2048, 4, 1.25
_ERROR_TOKENS, _MOST_ERROR = 4096, 1e-2
_FLA = "FLA"
_JUDGED = ("state_error", "output_error")

_SPEED = Table("prefill", f"The delta rule over {_TOKENS} tokens, tokens x heads of 128: {TIMES}")
_SHAPES = [Shape("kda", 1, 16), Shape("kda", 1, 32), Shape("gdn", 1, 16), Shape("gdn", 1, 32)]
_SPEED_ROWS = {f"{shape.rule}-{_TOKENS}x{shape.heads}": shape for shape in _SHAPES}

_ERROR = Table("prefill", f"Error against f64 after {_ERROR_TOKENS} tokens: state, outputs")
# These have a timed shape, since FLA compiles anew for each number of heads.
_ERROR_ROWS = {
    f"{shape.rule}-decay-{decay or 'ordinary'}": (shape, decay)
    for shape in (Shape("kda", 1, 16), Shape("gdn", 1, 16))
    for decay in (None, 1e-12, 0.9999)
}


def rehearsals(session: Session) -> list[Rehearsal]:
    """The calls of FLA that the selected rows will make."""
    if "fla" not in session.options.contenders:
        return []
    timed = [shape for name, shape in _SPEED_ROWS.items() if session.wants(_SPEED, name)]
    exact = dict.fromkeys(it[0] for name, it in _ERROR_ROWS.items() if session.wants(_ERROR, name))
    return [
        *(partial(_rehearse_speed, shape) for shape in timed),
        *(partial(_rehearse_error, shape) for shape in exact),
    ]


def run(session: Session) -> None:
    """A table of times, and one of errors."""
    for name, shape in _SPEED_ROWS.items():
        session.add(_SPEED, name, partial(_speed, session, name, shape))
    for name, (shape, decay) in _ERROR_ROWS.items():
        session.add(_ERROR, name, partial(_error, session, name, shape, decay))


def _rehearse_speed(shape: Shape) -> None:
    chain = FlaChunks(Sequence(shape, _TOKENS, 1), is_chain=True)
    for choice in itertools.product(*chain.axes().values()):
        chain.variant(dict(zip(chain.axes(), choice, strict=True))).launch(0)


def _rehearse_error(shape: Shape) -> None:
    fla_chunks.most_accurately(Sequence(shape, _ERROR_TOKENS, 1))


def _speed(session: Session, name: str, shape: Shape) -> Row:
    sequence = Sequence(shape, _TOKENS, _LAYERS)
    entrants: dict[str, Callable[[], Contender]] = {}
    if "fla" in session.options.contenders:
        entrants[_FLA] = partial(FlaChunks, sequence, is_chain=False)
        entrants["FLA's chain"] = partial(FlaChunks, sequence, is_chain=True)
    ours = {
        column.name + suffix: OurPieces(column.device, sequence, is_fast)
        for column in session.program_columns
        for suffix, is_fast in (("", True), (", exact", False))
    }
    with ExitStack() as resources:
        entrants |= {cell: partial(resources.enter_context, it) for cell, it in ours.items()}
        result = race(entrants, _LAYERS, session.timer, session.options.replays)
        row = Row(name, result.cells, figures={"layers": _LAYERS})
        fast = [column.name for column in session.program_columns]
        verdicts.judge_speed(row, result, fast, {_FLA: _TARGET_SPEED}, session.timer)
        for cell in ours.keys() & result.timings.keys():
            try:
                ours[cell].check_commits()
            except CheckError as error:
                row.cells[cell] = Cell.failure(describe(error))
    return row


def _error(session: Session, name: str, shape: Shape, decay: float | None) -> Row:
    sequence = Sequence(shape, _ERROR_TOKENS, 1, decay)
    expected_outputs, expected_states = sequence.expected

    def cell_of(outputs: torch.Tensor, states: torch.Tensor) -> Cell:
        pair = relative_error(states, expected_states), relative_error(outputs, expected_outputs)
        if not sum(pair) < torch.inf:
            raise CheckError("the results are not finite")
        return Cell(f"{pair[0]:.2e}, {pair[1]:.2e}", dict(zip(_JUDGED, pair, strict=True)))

    def of_ours(column: Column) -> Cell:
        with OurPieces(column.device, sequence, True, torch.float32) as ours:
            outputs, states = ours.results(partial(ours.launch, 0))
        cell = cell_of(outputs.bfloat16(), states)
        cell.figures["unrounded_error"] = unrounded = relative_error(outputs, expected_outputs)
        cell.text += f" ({unrounded:.2e} in f32)"
        cell.met = _judge(cell, row.cells.get(_FLA))
        return cell

    row = Row(name, {}, f"<= FLA, and <= {_MOST_ERROR:g}", figures={"most": _MOST_ERROR})
    row.figures["rounding_error"] = relative_error(expected_outputs.bfloat16(), expected_outputs)
    if "fla" in session.options.contenders:
        row.fill(_FLA, lambda: cell_of(*fla_chunks.most_accurately(sequence)))
    for column in session.program_columns:
        row.fill(column.name, partial(of_ours, column))
    return row


def _judge(ours: Cell, peer: Cell | None) -> bool | None:
    """Without FLA's figures the target can be missed, but not met."""
    theirs = peer.figures if peer else {}
    for name in _JUDGED:
        error, limit = ours.figures[name], theirs.get(name, _MOST_ERROR)
        assert isinstance(error, float) and isinstance(limit, float)
        if error > min(limit, _MOST_ERROR):
            return False
    return True if theirs else None
