"""Every other op as a program of its own, which must be no slower than any of its peers."""

from harness.jobs import experts, linear, mixers, recurrences, rows
from harness.report import TIMES, Table
from harness.session import Session
from harness.stage import Stage

_JOBS = [*rows.JOBS, *mixers.STAGES, *recurrences.JOBS, *experts.JOBS, *linear.JOBS]


def run(session: Session) -> list[Table]:
    """One table."""
    table = Table("ops", f"Single ops: {TIMES}")
    for job in _JOBS:
        with Stage(session, job) as stage:
            stage.add_time(table, stage.peers(), dict.fromkeys(job.all_peers(), 1))
    return [table]
