"""Whole GDN and KDA layers beside PyTorch and FLA. `jobs.mixers` says what the peer runs."""

from harness.jobs import mixers
from harness.report import TIMES, Table, rates
from harness.session import Session
from harness.stage import Stage

_TARGET_SPEEDS = ((mixers.BF16_LAYERS, 1.5), (mixers.Q4_LAYERS, 2))


def run(session: Session) -> None:
    """A table of times, and one of our rates on a few SMs, which has no target."""
    times = Table("layers", f"Whole layers: {TIMES}")
    confined = Table("layers", f"Whole layers {rates(session.options.sms)}")
    for jobs, speed in _TARGET_SPEEDS:
        for job in jobs:
            with Stage(session, job) as stage:
                stage.add_time(times, stage.peers(), {mixers.PEER: speed})
                stage.add_rate(confined, {}, None)
