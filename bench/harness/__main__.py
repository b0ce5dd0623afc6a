"""Runs the selected workloads and reports them."""

import signal
import sys
from importlib import import_module

from harness import worker
from harness.errors import SetupError, describe
from harness.options import Options, parse
from harness.report import Report
from harness.supervisor import supervise


def run(options: Options) -> int:
    """Reports all finished rows, even if the run is cut short, and returns the exit status."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    report = Report()
    try:
        if options.needs_gpu:
            supervise(worker.measure, options, report)
        if "cpu" in options.sections:  # Last, when nothing else competes for the cores.
            import_module("harness.cpu").run(options, report)
    finally:
        report.print_tables()
        if options.out and report.tables:
            report.write_json(options.out)
    if not report.tables:
        raise SetupError("--sections, --rows and --contenders together leave nothing to measure")
    return 1 if report.failed else 0


def main() -> int:
    """Turns a missing package or file into one line and status 2."""
    try:
        return run(parse())
    except (SetupError, ModuleNotFoundError, OSError) as error:
        print(f"error: {describe(error)}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
