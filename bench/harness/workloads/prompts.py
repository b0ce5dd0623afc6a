"""A whole model with seeded weights reads a prompt: the host's time to its first sampled token.

Every prompt is first read once for its result. In the exact mode that must have the bits of
stepping, or for a long prompt those of the whole card. The fast mode's logits are held against the
exact mode's: beyond the target for that error its time is shown but has missed, and far beyond it
there is no time.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial

from harness import flops, snapshots
from harness.contenders import mma, transformers, transformers_prompt
from harness.contenders.ours import Column
from harness.errors import CheckError
from harness.precompile import Rehearsal
from harness.race import race
from harness.readings import Reader, Readings, error_of
from harness.report import Cell, Row, Table
from harness.session import Session
from harness.stage import FLOOR
from harness.timing import Timing
from harness.verdicts import check_fairness
from harness.zoo import Setup

_SHAPE = "qwen3.5-0.8b"
_TOKENS, _ERROR_TOKENS, _MIDDLE_TOKENS, _LONG_TOKENS = 2048, 4096, 6144, 20_480
_FAST_PIECE, _EXACT_PIECE = 512, 256
_TARGET_SHARE, _TARGET_SPEED, _TARGET_GAIN = 0.5, 1, 8
_MOST_ERROR, _WRONG_ERROR = 1e-2, 0.25
_RUNS, _SLOW_RUNS, _MMA_LAUNCHES = 9, 3, 4
_GRAPH, _EAGER = "transformers, graph", "transformers, eager"


@dataclass(frozen=True)
class _Plan:
    table: Table
    name: str
    target: str
    readers: tuple[Reader, ...]
    fill: Callable[[Row], None]


class Prompts:
    """The selected rows. Their models are packed and loaded from now on."""

    def __init__(self, session: Session) -> None:
        self._session, self._wanted = session, session.options.contenders
        offered = self._offer() if session.program_columns else ()
        self._plans = [plan for plan in offered if session.wants(plan.table, plan.name)]
        self._readings = Readings(session, {it for plan in self._plans for it in plan.readers})
        names = [plan.name for plan in self._plans]
        self._has_peer = "fla" in self._wanted and any(name.endswith("-peer") for name in names)

    def rehearsals(self) -> list[Rehearsal]:
        """The calls of FLA that the rows will make."""
        return [partial(transformers_prompt.rehearse, _TOKENS)] if self._has_peer else []

    def prepare(self) -> None:
        """Returns when all is loaded."""
        if self._has_peer:
            with suppress(Exception):  # Its row meets the error again, and reports it.
                transformers.modelling()
        self._readings.wait()

    def run(self) -> None:
        """Measures one row after another."""
        for plan in self._plans:
            self._session.add(plan.table, plan.name, partial(_measure, plan))
        self._readings.free()

    def _offer(self) -> Iterator[_Plan]:
        few, q4, bf16 = self._session.options.sms, Setup(_SHAPE, "q4"), Setup(_SHAPE, "bf16")

        def plan(
            title: str, role: str, target: str, fill: Callable[..., None], *readers: Reader
        ) -> _Plan:
            """The first reader is the row's subject."""
            checkers = (_exact(reader) for reader in readers)
            name, table = f"{readers[0].setup.model}-{role}", Table("prefill", title)
            return _Plan(table, name, target, (*readers, *checkers), partial(fill, *readers))

        def fast(setup: Setup, tokens: int = _TOKENS, piece_tokens: int = _FAST_PIECE) -> Reader:
            return Reader(replace(setup, context=tokens), piece_tokens, is_fast=True)

        title = (
            f"Fast against exact after {_ERROR_TOKENS} tokens: error of the logits, of the state"
        )
        for setup in (q4, bf16):
            yield plan(title, "error", f"<= {_MOST_ERROR}", self._error, fast(setup, _ERROR_TOKENS))

        title = f"{_TOKENS} tokens, fast, on {few} SMs: TFLOP/s (ms, share of mma.sync alone)"
        for setup in (q4, bf16):
            yield plan(
                title, f"{few}sms-share", f">= {_TARGET_SHARE:.0%}", self._share, fast(setup)
            )

        title = f"{_TOKENS} tokens, fast, beside transformers: ms"
        yield plan(title, "peer", "<= the faster peer", self._peer, fast(bf16, _TOKENS, _TOKENS))

        title = f"{_TOKENS} tokens, exact: ms (of stepping, gain)"
        exact = Reader(
            replace(q4, context=_TOKENS), _EXACT_PIECE, is_fast=False, gives_logits=False
        )
        yield plan(title, f"{few}sms-gain", f">= {_TARGET_GAIN}", partial(self._gain, few), exact)
        yield plan(title, "gain", "", partial(self._gain, None), exact)

        title = f"{_TOKENS}, {_MIDDLE_TOKENS} and {_LONG_TOKENS} tokens on {few} SMs: ms (scratch)"
        pair = (fast(q4), fast(q4, _LONG_TOKENS))
        for mode, readers in (("fast", pair), ("exact", tuple(map(_exact, pair)))):
            yield plan(title, f"{few}sms-{mode}-growth", "the same scratch", self._growth, *readers)

    def _error(self, reader: Reader, row: Row) -> None:
        def measure(column: Column) -> Cell:
            fast, exact = (self._readings.read(column, it) for it in (reader, _exact(reader)))
            logits = error_of(fast.result, exact.result)
            state = error_of(*(snapshots.recurrent_states(it.snapshot) for it in (fast, exact)))
            figures: dict[str, object] = {"logits_error": logits, "state_error": state}
            is_met = logits <= _MOST_ERROR and state <= _MOST_ERROR
            return Cell(f"{logits:.2e}, {state:.2e}", figures, is_met)

        row.figures = {"most": _MOST_ERROR}
        self._fill(row, measure)

    def _share(self, reader: Reader, row: Row) -> None:
        def measure(column: Column) -> Cell:
            timing, cell = self._time(column, reader, sms, _RUNS)
            cell.figures["tflops"] = tflops = work / timing.median_us / 1e6
            cell.text = f"{tflops:.1f} ({cell.text})"
            if limit:
                cell.figures["share"] = share = tflops / limit
                cell.text += f", {share:.0%}"
                cell.met = cell.met is None and share >= _TARGET_SHARE
            return cell

        sms, work = self._session.options.sms, flops.of_prompt(_TOKENS)
        row.figures = {"flops": work, "sms": sms, "least": _TARGET_SHARE}
        limit = self._mma_tflops(sms, row) if "floor" in self._wanted else None
        self._fill(row, measure)

    def _peer(self, reader: Reader, row: Row) -> None:
        def eagerly() -> Cell:
            best = result.searches[_GRAPH].best if _GRAPH in result.searches else None
            settings = best.settings if best else transformers_prompt.LIKELIEST
            timings[_EAGER] = timing = peer().time_eagerly(settings, _RUNS)
            return Cell(_milliseconds(timing), asdict(timing))

        def measure(column: Column) -> Cell:
            timing, cell = self._time(column, reader, None, session.options.replays)
            if timings:
                peer_us = min(it.median_us for it in timings.values())
                cell.figures["speed"] = speed = peer_us / timing.median_us
                cell.text += f", {speed:.2f} x"
                # Of the two, the graph is the one to beat.
                is_sure, met = is_fair and _GRAPH in timings, speed >= _TARGET_SPEED
                if cell.met is None and (is_sure or not met):
                    cell.met = met
            return cell

        session = self._session
        peer = cache(partial(transformers_prompt.TransformersPrompt, _TOKENS))
        entrants = {_GRAPH: peer} if self._has_peer else {}
        result = race(entrants, 1, session.timer, session.options.replays)
        row.cells |= result.cells
        timings = dict(result.timings)
        for name, timing in timings.items():
            row.cells[name].text = _milliseconds(timing)
        if self._has_peer:
            row.fill(_EAGER, eagerly)
        row.figures = {"least": _TARGET_SPEED}
        is_fair = check_fairness(row, session.timer)
        self._fill(row, measure)

    def _gain(self, sms: int | None, reader: Reader, row: Row) -> None:
        def measure(column: Column) -> Cell:
            both = [self._readings.read(column, reader, sms, by_steps=it) for it in (True, False)]
            if len({(it.token, it.result, snapshots.contents(it.snapshot)) for it in both}) > 1:
                raise CheckError("the results, states or caches differ from those of stepping")
            timing, cell = self._time(column, reader, sms, _SLOW_RUNS)
            stepping_us, gain = both[0].time_us, both[0].time_us / timing.median_us
            cell.figures |= {"stepping_us": stepping_us, "gain": gain}
            cell.text += f" ({stepping_us / 1e3:.0f}, {gain:.1f})"
            cell.met = gain >= _TARGET_GAIN if sms else None
            return cell

        row.figures = {"sms": sms, "least": _TARGET_GAIN if sms else None}
        self._fill(row, measure)

    def _growth(self, short: Reader, long: Reader, row: Row) -> None:
        def measure(column: Column) -> Cell:
            runs = _SLOW_RUNS if long.is_fast else 0
            timed = [
                self._time(column, short, sms, _SLOW_RUNS),
                self._time(column, long, sms, runs, _MIDDLE_TOKENS),
                self._time(column, long, sms, runs),
            ]
            times_us = short_us, middle_us, long_us = [timing.median_us for timing, _ in timed]
            sizes = [self._readings.prompter(column, it).scratch_bytes for it in (short, long)]
            # The ends fix a * tokens + b * tokens², and the middle shows how well that holds.
            b = (long_us / _LONG_TOKENS - short_us / _TOKENS) / (_LONG_TOKENS - _TOKENS)
            a = short_us / _TOKENS - b * _TOKENS
            figures: dict[str, object] = {
                "short_us": short_us,
                "middle_us": middle_us,
                "long_us": long_us,
                "linear_us_per_token": a,
                "quadratic_share": b * _LONG_TOKENS**2 / long_us,
                "fitted_middle_us": (a + b * _MIDDLE_TOKENS) * _MIDDLE_TOKENS,
                "short_scratch_bytes": sizes[0],
                "long_scratch_bytes": sizes[1],
            }
            text = ", ".join(f"{us / 1e3:.1f}" for us in times_us)
            text += f" ({sizes[0] / 1e6:.1f} and {sizes[1] / 1e6:.1f} MB)"
            note = next((cell.note for _, cell in reversed(timed) if cell.note), None)
            return Cell(text, figures, sizes[0] == sizes[1], note=note)

        sms = self._session.options.sms
        row.figures = {"sms": sms, "piece_tokens": long.piece_tokens}
        self._fill(row, measure)

    def _time(
        self, column: Column, reader: Reader, sms: int | None, runs: int, tokens: int | None = None
    ) -> tuple[Timing, Cell]:
        """Checks and times a prompt. If its logits are too far off, the cell has missed already."""
        result = self._readings.read(column, reader, sms, tokens).result
        exact = self._readings.read(column, _exact(reader), None, tokens).result
        if not reader.is_fast and result != exact:
            raise CheckError("the result differs from that of the whole card")
        error = error_of(result, exact)
        remark = f"the logits are off the exact mode's by {error:.1e}"
        if not error <= _WRONG_ERROR:
            raise CheckError(remark)
        timing = self._readings.time(column, reader, sms, runs, tokens)
        cell = Cell(_milliseconds(timing), asdict(timing) | {"logits_error": error})
        if error > _MOST_ERROR:
            cell.met, cell.note = False, f"the time does not count: {remark}"
        return timing, cell

    def _mma_tflops(self, sms: int, row: Row) -> float | None:
        """The limit, unless it fails, as the row then says."""
        session = self._session
        entrants = {FLOOR: lambda: mma.Mma(session.library("mma"), sms)}
        result = race(entrants, _MMA_LAUNCHES, session.timer, session.options.replays)
        row.cells |= result.cells
        if FLOOR not in result.timings:
            return None
        tflops = sms * mma.FLOPS_PER_SM / result.timings[FLOOR].median_us / 1e6
        clock_mhz = session.timer.clock_mhz(result.walks[FLOOR].replay)
        row.cells[FLOOR].text = f"{tflops:.1f} ({clock_mhz:.0f} MHz)"
        row.cells[FLOOR].figures |= {"tflops": tflops, "clock_mhz": clock_mhz}
        return tflops

    def _fill(self, row: Row, measure: Callable[[Column], Cell]) -> None:
        for column in self._session.program_columns:
            row.fill(column.name, partial(measure, column))


def _exact(reader: Reader) -> Reader:
    return replace(reader, piece_tokens=_EXACT_PIECE, is_fast=False)


def _measure(plan: _Plan) -> Row:
    row = Row(plan.name, {}, plan.target)
    plan.fill(row)
    return row


def _milliseconds(timing: Timing) -> str:
    return f"{timing.median_us / 1e3:.2f}±{timing.spread_us / 1e3:.2f}"
