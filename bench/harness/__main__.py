"""Runs the selected workloads and reports them."""

import json
import signal
import sys
from importlib import import_module

from harness import page, worker
from harness.errors import SetupError, describe
from harness.options import Options, parse
from harness.report import Report, write_whole
from harness.supervisor import supervise


def run(options: Options) -> int:
    """Reports all finished rows, even if the run is cut short, and returns the exit status."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    report, finished = Report(), []
    try:
        if options.needs_gpu:
            supervise(worker.measure, options, report)
        if "cpu" in options.sections:  # Last, when nothing else competes for the cores.
            import_module("harness.cpu").run(options, report)
        finished = options.sections if options.rows == ["*"] else []
    finally:
        report.print_tables()
        measured = {
            "suits_page": options.suits_page,
            "whole_sections": finished,
            "rows": report.records(),
        }
        if options.out and report.tables:
            write_whole(options.out, json.dumps(measured, indent=1) + "\n")
        if options.page and report.tables:
            page.rewrite([measured])
    if not report.tables:
        raise SetupError("--sections, --rows and --contenders together leave nothing to measure")
    return 1 if report.failed else 0


def main() -> int:
    """Turns a missing package or file into one line and status 2."""
    try:
        options = parse()
        if options.render is None:
            return run(options)
        page.rewrite([page.read_run(path) for path in options.render])
        return 0
    except (SetupError, ModuleNotFoundError, OSError) as error:
        print(f"error: {describe(error)}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
