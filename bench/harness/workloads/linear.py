"""Linear maps beside a kernel that only reads their weights, on the whole card and on a few SMs.

A quantised matrix counts its codes, scales and biases. The rows for batches have no target.
"""

from harness.draws import BF16, Quantised
from harness.jobs.linear import plain
from harness.jobs.sizes import SMALL_HIDDEN, SMALL_MLP, VOCABULARY
from harness.report import TIMES, Table, rates
from harness.session import Session
from harness.stage import FLOOR, Stage

_FORMATS = {"q4": Quantised(4), "bf16": BF16}
_TARGET_SPEED = {FLOOR: 0.9}
_TARGET_BYTES_PER_CLOCK = {"q4": 16, "bf16": 24}
_BATCHES = (4, 8)


def run(session: Session) -> None:
    """A table of times, and one of rates."""
    sms = session.options.sms
    times = Table("linear", f"Linear maps, outputs x inputs: {TIMES}")
    confined = Table("linear", f"Linear maps {rates(sms)}")
    for label, format in _FORMATS.items():
        for outputs in (VOCABULARY, SMALL_MLP):
            name = f"{outputs}x{SMALL_HIDDEN}-{label}"
            with Stage(session, plain(name, outputs, format)) as stage:
                stage.add_time(times, stage.floor(), _TARGET_SPEED if outputs == VOCABULARY else {})
                stage.add_rate(confined, stage.floor(sms), _TARGET_BYTES_PER_CLOCK[label])
        for batch in _BATCHES:
            name = f"{VOCABULARY}x{SMALL_HIDDEN}-{label}-batch{batch}"
            with Stage(session, plain(name, VOCABULARY, format, batch)) as stage:
                stage.add_time(times, {}, {})
