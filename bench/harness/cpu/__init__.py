"""Times are medians on the wall clock. The contenders of a row take turns, and ours runs only once
its results have the bits of the plain bodies, which are the GPU's kernels.

- **The step** is KDA with 32 heads of 128, from host slices, on one core. Its floor copies the
  2 MiB of state between two buffers.
- **A token** is decoded at batch 1 with a thread for each core, and ours is sampled too. The limit
  is the same threads reading as many bytes as our token needs. All memory has the usual pages.
- **llama.cpp** is conda-forge's build, timed by `llama-bench`, with seeded weights in the same
  shapes. Every matrix is Q4_0 or Q8_0, the output map too: 4.5 and 8.5 bits for each weight. Ours
  have groups of 64, which make the same 4.5 and 8.5. Both caches have 16 bits. llama.cpp takes
  a turn with each of its settings for attention, and the quickest counts.
- **That build has no AVX on x86-64.** One compiled for the processor is several times quicker, so
  the share of the limit says more than the ratio. To time such a build, name its `llama-bench` in
  the environment variable `LLAMA_BENCH`.
"""

import functools
from collections.abc import Callable

from harness.cpu import rows
from harness.cpu.tools import Tools
from harness.errors import CheckError, describe
from harness.options import Options
from harness.report import Report, Row, Table

_STEP = Table("cpu", "The fused step on one core: µs")
_TOKENS = Table("cpu", "A token on the CPU: ms")


def run(options: Options, report: Report) -> None:
    """Adds the selected rows to the report."""
    with Tools(options) as tools:
        plans: list[tuple[Table, str, Callable[[], Row]]] = [
            (_STEP, rows.STEP, functools.partial(rows.step, tools)),
            *(
                (_TOKENS, it.name, functools.partial(rows.token, tools, it))
                for it in rows.DECODINGS
            ),
        ]
        for table, name, measure in plans:
            if options.selects("cpu", name):
                try:
                    report.add(table, measure())
                except CheckError as error:
                    report.add(table, Row.failure(name, describe(error)))
