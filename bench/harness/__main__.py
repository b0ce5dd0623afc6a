"""Runs the selected workloads and reports them."""

import os
import sys

from harness import report
from harness.errors import SetupError, describe
from harness.options import Options, parse


def measure(options: Options) -> int:
    """Prints each table as soon as it is ready, and returns the exit status."""
    os.environ.setdefault("TRITON_CACHE_DIR", str(options.cache.resolve() / "triton"))
    # Imported late, because torch takes seconds to load and `--help` does not need it.
    from harness.session import Session
    from harness.workloads import layers, linear, memory, ops, round_trip, step

    session = Session(options)
    machine = session.describe()
    report.print_machine(machine)
    tables: list[report.Table] = []
    try:
        for workload in (step, linear, layers, ops, round_trip, memory):
            for table in workload.run(session):
                if table.rows:
                    report.print_table(table)
                    tables.append(table)
    finally:
        if options.out and tables:
            report.write_json(options.out, machine, tables)
    if not tables:
        raise SetupError("--sections, --rows and --contenders together leave nothing to measure")
    return 1 if any(table.failed for table in tables) else 0


def main() -> int:
    """Turns a missing package or file into one line and status 2."""
    try:
        return measure(parse())
    except (SetupError, ModuleNotFoundError, OSError) as error:
        print(f"error: {describe(error)}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
