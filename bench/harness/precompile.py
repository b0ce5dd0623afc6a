"""Compiles the peers' Triton kernels on all cores, into the cache that the measuring process reads.

FLA tunes its chunk kernels over hundreds of settings, which Triton would compile one after another.
So several processes make the same calls as the rows will. They launch none of those kernels, and
each compiles the settings that it is the first to claim. All this only saves time: what a process
fails to compile, its row compiles.
"""

import functools
import hashlib
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

Rehearsal = Callable[[], object]
"""Calls kernels, and never looks at their results. It must be fit to pickle."""

# Each process takes a CUDA context, and over a gigabyte on the host.
_MOST_PROCESSES = 16
_LIMIT_S = 240
_CALLS = "calls"
_TUNING_MS = {"warmup": 2, "rep": 15}


@contextmanager
def meanwhile(rehearsals: Sequence[Rehearsal]) -> Iterator[None]:
    """Compiles during the block, and waits at its end."""
    count = min(_MOST_PROCESSES, len(os.sched_getaffinity(0))) if rehearsals else 0
    with tempfile.TemporaryDirectory(prefix="deltastep-claims-") as folder:
        Path(folder, _CALLS).write_bytes(pickle.dumps(rehearsals))
        command = [sys.executable, "-m", __name__, folder]
        paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
        children = [subprocess.Popen(command, env=os.environ | paths) for _ in range(count)]
        deadline_s = time.monotonic() + _LIMIT_S
        try:
            yield
            with suppress(subprocess.TimeoutExpired):
                for child in children:
                    child.wait(deadline_s - time.monotonic())
        finally:
            for child in children:
                child.kill()
                child.wait()


def brief_tuning() -> AbstractContextManager[object]:
    """Has the autotuner take about a hundred samples of each setting, in place of a thousand."""
    testing = import_module("triton.testing")
    return patch.object(testing, "do_bench", functools.partial(testing.do_bench, **_TUNING_MS))


@contextmanager
def _only_compiling(folder: Path) -> Iterator[None]:
    runtime = import_module("triton.runtime")
    run = runtime.JITFunction.run

    def claim(*what: object) -> bool:
        with suppress(FileExistsError):
            (folder / hashlib.sha256(repr(what).encode()).hexdigest()).touch(exist_ok=False)
            return True
        return False

    def every_setting(tuner: Any, *arguments: object, **named: object) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        for config in tuner.prune_configs(named):
            tuner.fn.run(*arguments, **named, **config.all_kwargs())

    def compile_claimed(kernel: Any, *arguments: object, grid: object, **named: object) -> None:
        values = [*arguments, *named.values()]
        if not claim(kernel.__name__, [getattr(it, "dtype", it) for it in values]):
            return
        with suppress(Exception):  # The autotuner passes over a setting that does not fit.
            compiled = run(kernel, *arguments, grid=grid, **named | {"warmup": True})
            # Its launcher is compiled from C, once for all settings.
            if claim(
                "launcher", kernel.__name__, [getattr(it, "dtype", type(it)) for it in values]
            ):
                compiled.run  # noqa: B018 (the property builds it)

    with (
        patch.object(runtime.Autotuner, "run", every_setting),
        patch.object(runtime.JITFunction, "run", compile_claimed),
    ):
        yield


def _main(folder: Path) -> None:
    logging.disable(logging.WARNING)  # The measuring process gives the same warnings, once.
    import_module("torch").set_grad_enabled(False)
    with _only_compiling(folder):
        for rehearse in pickle.loads((folder / _CALLS).read_bytes()):
            with suppress(Exception):  # Its row meets the error again, and reports it.
                rehearse()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
