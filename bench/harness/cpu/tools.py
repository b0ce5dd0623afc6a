"""The programs and files that the section needs, each made when it is first asked for.

Programs stay in the benchmark's cache. Models are large and quick to make, so they are temporary.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Self

from harness.cpu.shapes import SHAPES
from harness.errors import CheckError, SetupError
from harness.options import Options

GROUP = 64
"""Weights that share a scale and a bias of ours: half a bit for each, as in Q4_0 and Q8_0."""

_LLAMA_BUILD = "9222"
_GGUF = "gguf==0.19.0"
_BENCH = Path(__file__).resolve().parents[2]


class Tools:
    """A context, whose end removes the models."""

    def __init__(self, options: Options) -> None:
        self.limit_s = options.row_limit_s
        self._cache = options.cache / "cpu"
        self._cache.mkdir(parents=True, exist_ok=True)
        self._models = tempfile.TemporaryDirectory(dir=self._cache)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._models.cleanup()

    @cached_property
    def ours(self) -> Path:
        """The example `cpu`."""
        target = Path(os.environ.get("CARGO_TARGET_DIR", _BENCH.parent / "target"))
        places = ("--manifest-path", _BENCH / "Cargo.toml", "--target-dir", target)
        _set_up("cargo", "build", "--release", "--example", "cpu", *places)
        return target / "release" / "examples" / "cpu"

    @cached_property
    def llama_bench(self) -> Path:
        """llama.cpp's own benchmark."""
        if own := os.environ.get("LLAMA_BENCH"):
            return Path(own)
        prefix = self._cache / f"llama.cpp-{_LLAMA_BUILD}"
        program = prefix / "bin" / "llama-bench"
        if not program.exists():
            channel = ("--override-channels", "--channel", "conda-forge")
            package = f"llama.cpp={_LLAMA_BUILD}=cpu*"
            _set_up(
                "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, package
            )
        return program

    def image(self, shape: str, bits: int) -> Path:
        """Our model."""
        path = Path(self._models.name) / f"{shape}-{bits}.dstep"
        if not path.exists():
            self.output(self.ours, "pack", SHAPES[shape].source, path, bits, GROUP)
        return path

    def gguf(self, shape: str, bits: int) -> Path:
        """The peer's."""
        path = Path(self._models.name) / f"{shape}-{bits}.gguf"
        if not path.exists():
            self.output(self._python, "-m", "harness.cpu.write_gguf", shape, bits, path)
        return path

    def output(self, program: Path, *arguments: object) -> str:
        """What a program prints. If it fails, so does the row."""
        command = [str(it) for it in (program, *arguments)]
        try:
            ended = subprocess.run(
                command, check=False, capture_output=True, text=True, timeout=self.limit_s
            )
        except subprocess.TimeoutExpired as error:
            raise CheckError(f"{program.name} took more than {self.limit_s} s") from error
        if ended.returncode:
            last_line = ended.stderr.strip().rpartition("\n")[2]
            raise CheckError(f"{program.name} ended with status {ended.returncode}: {last_line}")
        return ended.stdout

    @cached_property
    def _python(self) -> Path:
        folder = self._cache / "venv"
        python = folder / "bin" / "python"
        _set_up(sys.executable, "-m", "venv", folder)
        _set_up(python, "-m", "pip", "install", "--quiet", _GGUF)
        return python


def _set_up(program: str | Path, *arguments: object) -> None:
    if not shutil.which(program):
        raise SetupError(f"the section cpu needs {program}, which is not on the PATH")
    command = [str(it) for it in (program, *arguments)]
    if subprocess.run(command, check=False, stdout=sys.stderr).returncode:
        raise SetupError(f"`{program} {arguments[0]}` failed")
