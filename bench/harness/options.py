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
    "resident",
    "cpu",
)
CONTENDERS = ("ours", "floor", "sglang", "fla", "pytorch")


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

    @property
    def needs_gpu(self) -> bool:
        """Whether any section but the CPU's is wanted."""
        return any(section != "cpu" for section in self.sections)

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
        help="the columns to measure (default: all)",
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
        default=[87, 0],
        metavar="N",
        help="time our newest kernels up to each sm_N, or up to 'any'; programs take only "
        "the first (default: 87 any)",
    )
    add(
        "--sms",
        type=_count,
        default=8,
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
    return Options(**vars(parser.parse_args()))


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
    print("gpu" if parse().needs_gpu else "cpu")
