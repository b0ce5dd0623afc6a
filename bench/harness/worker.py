"""What the measuring process does."""

import os

from harness.options import Options
from harness.supervisor import Channel


def measure(options: Options, channel: Channel) -> None:
    """Runs every workload, each of which offers its rows to the session."""
    os.environ.setdefault("TRITON_CACHE_DIR", str(options.cache.resolve() / "triton"))
    # Imported late, because torch takes seconds to load and the parent does not need it.
    from harness.session import Session
    from harness.workloads import (
        layers,
        linear,
        memory,
        models,
        ops,
        policies,
        prefill,
        resident,
        round_trip,
        step,
    )

    session = Session(options, channel)
    channel.describe(session.describe())
    whole_models = models.Models(session)
    # These are timed on the device, so packing the models meanwhile does not disturb them.
    for workload in (step, linear, layers, ops):
        workload.run(session)
    whole_models.run()
    prefill.run(session)
    # The resident mode comes last, since its streams slow the launches of any graph after it.
    for workload in (round_trip, memory, resident, policies):
        workload.run(session)
