"""The command line. Run as a module, it checks the arguments and prints what they need."""

import argparse
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

SECTIONS = (
    "step",
    "sms",
    "shapes",
    "round-trip",
    "memory",
    "linear",
    "layers",
    "ops",
    "models",
    "prefill",
    "resident",
    "cpu",
)
CONTENDERS = ("ours", "floor", "sglang", "fla", "pytorch", "ncu")
_SMS, _MAX_ARCHITECTURES = 8, [87, 0]


@dataclass(frozen=True)
class Options:
    """What to measure, and where the files are."""

    libraries: list[Path]
    max_architectures: list[int]
    sections: list[str]
    rows: list[str]
    contenders: list[str]
    sms: int
    replays: int
    row_limit_s: int
    cache: Path
    out: Path | None
    page: bool
    render: list[Path] | None

    @property
    def needs_gpu(self) -> bool:
        """Whether any section but the CPU's is wanted."""
        return any(section != "cpu" for section in self.sections)

    @property
    def suits_page(self) -> bool:
        """Whether the rows and columns are those that the page describes."""
        is_usual = self.sms == _SMS and self.max_architectures == _MAX_ARCHITECTURES
        return is_usual and len(self.libraries) <= 1

    def selects(self, section: str, row: str) -> bool:
        """Whether this row of this section is to be measured."""
        return section in self.sections and any(fnmatchcase(row, glob) for glob in self.rows)


def parse() -> Options:
    """Reads the process's arguments; exits with status 2 if they are wrong."""
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Times deltastep beside its peers on the first visible GPU, and on the CPU.",
        epilog="Exit status: 0 measured, whether or not the targets were met; 1 a contender "
        "failed or gave a wrong result; 2 bad arguments, or something is not installed.",
    )
    add = parser.add_argument
    add(
        "--sections",
        nargs="+",
        choices=SECTIONS,
        default=list(SECTIONS),
        help="the tables to print (default: all); cpu alone needs no GPU",
    )
    add(
        "--rows",
        nargs="+",
        metavar="GLOB",
        default=["*"],
        help="the rows to measure, such as kda-1x32, 'gdn-*' or '*-sms' (default: all)",
    )
    add(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        default=list(CONTENDERS),
        help="the columns to measure; ncu counts instructions (default: all)",
    )
    add(
        "--library",
        dest="libraries",
        action="append",
        type=_file,
        default=[],
        metavar="PATH",
        help="a build of libdeltastep_bench.so; repeat it to compare builds",
    )
    add(
        "--max-architectures",
        nargs="+",
        type=_architecture,
        default=_MAX_ARCHITECTURES,
        metavar="N",
        help="time our newest kernels up to each sm_N, or up to 'any'; programs take only "
        "the first (default: 87 any)",
    )
    add(
        "--sms",
        type=_count,
        default=_SMS,
        metavar="N",
        help="SMs for the tables of rates (default: 8)",
    )
    add("--replays", type=_count, default=25, metavar="N", help="samples per time (default: 25)")
    add(
        "--row-limit-s",
        type=_count,
        default=600,
        metavar="N",
        help="give up on a row after this many seconds, compiling included (default: 600)",
    )
    add(
        "--cache",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "target" / "bench" / "cache",
        metavar="DIR",
        help="keeps what nvcc and Triton compile (default: target/bench/cache)",
    )
    add("--out", type=_new_file, metavar="PATH", help="write every figure to this JSON file")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--page", action="store_true", help="put what is measured into docs/performance.md")
    add(
        "--render",
        nargs="*",
        type=_file,
        metavar="PATH",
        help="measure nothing: write that page again, with the rows of any files from --out",
    )
    options = Options(**vars(parser.parse_args()))
    if options.page and not options.suits_page:
        parser.error("--page needs one library, and the default --sms and --max-architectures")
    return options


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 100000")
    return int(text)


def _architecture(text: str) -> int:
    return 0 if text == "any" else _count(text)


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file")
    return Path(text).resolve()


def _new_file(text: str) -> Path:
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} does not name a file in an existing folder")
    return Path(text)


if __name__ == "__main__":
    parsed = parse()
    print("nothing" if parsed.render is not None else "gpu" if parsed.needs_gpu else "cpu")
