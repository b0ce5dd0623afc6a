"""Every other op as a program of its own, which must be no slower than any of its peers.

The peer of the fused step in a program is `DeltaStep`, from the first library.
"""

from functools import partial

from harness.contenders.programs import DeltaSteps
from harness.jobs import experts, linear, mixers, recurrences, rows
from harness.report import TIMES, Table
from harness.session import Session
from harness.stage import Stage

_JOBS = [*rows.JOBS, *mixers.STAGES, *recurrences.JOBS, *experts.JOBS, *linear.JOBS]


def run(session: Session) -> None:
    """One table."""
    table = Table("ops", f"Single ops: {TIMES}")
    for job in _JOBS:
        with Stage(session, job) as stage:
            stage.add_time(table, stage.peers(), dict.fromkeys(job.all_peers(), 1))
    for job in mixers.FUSED_STEPS:
        with Stage(session, job) as stage:
            peers = {"DeltaStep": partial(_delta_steps, stage)} if session.program_columns else {}
            stage.add_time(table, peers, {"DeltaStep": 1})


def _delta_steps(stage: Stage) -> DeltaSteps:
    return DeltaSteps(stage.session.program_columns[0].device, stage.instance, stage)
