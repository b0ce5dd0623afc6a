"""The section `prefill`: the delta rule in `chunks`, and then a whole model's `prompts`.

Packing, loading and compiling for all its rows come first, side by side.
"""

from harness import precompile
from harness.session import Session
from harness.workloads import chunks
from harness.workloads.prompts import Prompts


def run(session: Session) -> None:
    """Prepares the selected rows, and measures them once the machine is quiet."""
    if "prefill" not in session.options.sections:
        return
    prompts = Prompts(session)
    with precompile.meanwhile([*chunks.rehearsals(session), *prompts.rehearsals()]):
        prompts.prepare()
    with precompile.brief_tuning():
        chunks.run(session)
        prompts.run()
