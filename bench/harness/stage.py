"""What the workloads of jobs share: a job's data and programs, and the rows measured on them."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property, partial

from harness import verdicts
from harness.contenders.ours import Column
from harness.contenders.programs import Programs
from harness.contenders.pytorch import Pytorch
from harness.contenders.reader import Reader
from harness.job import Instance, Job
from harness.race import Entrants, Race, race
from harness.report import Row, Table
from harness.session import Session
from harness.timing import Timer

FLOOR = "floor"


class Stage(ExitStack):
    """One job. Nothing is set up until a row needs it, and leaving `with` frees it all."""

    def __init__(self, session: Session, job: Job) -> None:
        super().__init__()
        self.session, self.job = session, job
        self._programs: dict[str, Programs] = {}

    @cached_property
    def instance(self) -> Instance:
        """The job's data."""
        return Instance(self.job, self.session.timer)

    def peers(self) -> Entrants:
        """The job's peers in PyTorch and FLA, as far as they are wanted."""
        wanted = self.session.options.contenders
        return {
            name: partial(lambda peer: Pytorch(self.instance, peer), peer)
            for name, peer in self.job.all_peers().items()
            if ("pytorch" if name == "PyTorch" else "fla") in wanted
        }

    def floor(self, sm_limit: int | None = None) -> Entrants:
        """The kernel that only reads, if it is wanted."""
        if "floor" not in self.session.options.contenders:
            return {}
        return {FLOOR: lambda: Reader(self.session.library("reader"), self.instance, sm_limit)}

    def add_time(self, table: Table, others: Entrants, speeds: Mapping[str, float]) -> None:
        """Adds the job's row on the whole card, if it is selected. See `verdicts.judge_speed`."""
        judge = partial(verdicts.judge_speed, speeds=speeds)
        self._add(table, self.job.name, others, None, judge)

    def add_rate(self, table: Table, others: Entrants, target: int | None) -> None:
        """Adds its row on a few SMs. That counts the weights, and the state read plus written."""
        sms = self.session.options.sms

        def judge(row: Row, result: Race, ours: list[str], timer: Timer) -> None:
            needed_bytes = self.instance.weight_bytes + 2 * self.instance.state_bytes
            verdicts.judge_rate(row, result, ours, needed_bytes / sms, target, timer)

        self._add(table, f"{self.job.name}-sms", others, sms, judge)

    def _add(
        self,
        table: Table,
        name: str,
        others: Entrants,
        sm_limit: int | None,
        judge: Callable[..., None],
    ) -> None:
        def measure() -> Row:
            session, instance = self.session, self.instance
            entrants = {**others, **ours}
            result = race(entrants, instance.layers, session.timer, session.options.replays)
            row = Row(name, result.cells)
            row.figures = {
                "layers": instance.layers,
                "weight_bytes": instance.weight_bytes,
                "state_bytes": instance.state_bytes,
            }
            judge(row, result, list(ours), timer=session.timer)
            return row

        ours = self._ours(sm_limit)
        if others or ours:
            self.session.add(table, name, measure)

    def _ours(self, sm_limit: int | None) -> Entrants:
        def set_up(column: Column) -> Programs:
            if column.name not in self._programs:
                self._programs[column.name] = Programs(column.device, self.instance, self)
            return self._programs[column.name].confined_to(sm_limit)

        return {column.name: partial(set_up, column) for column in self.session.program_columns}
