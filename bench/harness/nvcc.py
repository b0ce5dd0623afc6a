"""Builds a CUDA source file into a small shared library, once, and loads it."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from harness.errors import CheckError, SetupError


@dataclass(frozen=True)
class Headers:
    """A folder of headers inside an installed wheel, which is found without importing it."""

    distribution: str
    version: str
    folder: str

    def locate(self) -> Path:
        """The folder, provided that the pinned version is the one installed."""
        installed = installed_version(self.distribution)
        if installed != self.version:
            raise SetupError(
                f"{self.distribution} {self.version} is needed, but {installed or 'none'} is "
                "installed; bench/run installs it"
            )
        return Path(str(metadata.distribution(self.distribution).locate_file(self.folder)))


def installed_version(distribution: str) -> str | None:
    """The version of an installed wheel."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def release() -> str:
    """The compiler's release, such as 13.0."""
    found = re.search(r"release ([\d.]+)", _nvcc(["--version"]))
    if found is None:
        raise SetupError("`nvcc --version` names no release")
    return found[1]


class Library:
    """A compiled source file. Its functions return null, or the text of a CUDA error."""

    def __init__(
        self,
        source: Path,
        cache: Path,
        target: str,
        flags: Sequence[str] = (),
        headers: Sequence[Headers] = (),
    ) -> None:
        flags = [f"-gencode=arch=compute_{target},code=sm_{target}", "-std=c++20", "-O3", *flags]
        includes = [f"-I{folder.locate()}" for folder in headers]
        recipe = repr((source.read_text(), flags, list(headers), release()))
        digest = hashlib.sha256(recipe.encode()).hexdigest()[:16]
        path = cache.resolve() / f"{source.stem}-{digest}.so"
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.partial")
            _nvcc(["-shared", "-Xcompiler=-fPIC", *flags, *includes, f"-o={partial}", str(source)])
            partial.replace(path)
        self._library = ctypes.CDLL(str(path))

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function. A bare `int` is passed as C's; wider values need their ctypes type."""
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        if error := function(*arguments):
            raise CheckError(f"{name} failed: {error.decode()}")


def _nvcc(arguments: list[str]) -> str:
    try:
        done = subprocess.run(["nvcc", *arguments], capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise SetupError("nvcc is not on the PATH") from None
    if done.returncode != 0:
        raise SetupError(f"nvcc failed: {done.stderr[-2000:]}")
    return done.stdout
