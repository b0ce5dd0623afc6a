"""The warp instructions of one token, counted by Nsight Compute in a process of its own.

The count includes the spins of blocks that wait at a barrier. The profiler leaves the clocks alone.
"""

import csv
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import driver
from harness.decoder import Decoder
from harness.errors import CheckError, describe
from harness.library import Library

_METRIC = "smsp__inst_executed.sum"
_NCU = f"ncu --csv --metrics {_METRIC} --profile-from-start off --clock-control none"
_LIMIT_S = 180

Token = tuple[str, int]
"""An image's path, and the SMs that decode it."""


def count(
    library: Path, max_architecture: int, context: int, tokens: Sequence[Token]
) -> dict[Token, int]:
    """For the token that completes the context. Raises `CheckError` where ncu does not work."""
    if not shutil.which("ncu"):
        raise CheckError("ncu is not on the PATH")
    order = json.dumps([str(library), max_architecture, context, tokens])
    child = subprocess.run(
        [*_NCU.split(), sys.executable, "-m", __name__, order],
        cwd=Path(__file__).resolve().parents[1],
        capture_output=True,
        text=True,
        timeout=_LIMIT_S,
        check=False,
    )
    lines = child.stdout.splitlines()
    launches = list(csv.DictReader(line for line in lines if line.startswith('"')))
    if child.returncode or len(launches) != len(tokens):
        errors = [*child.stderr.splitlines()[-1:], *(it for it in lines if "==ERROR==" in it)]
        cause = errors[0] if errors else f"it saw {len(launches)} launches, not {len(tokens)}"
        raise CheckError(f"ncu failed: {cause}")
    counts = (int(launch["Metric Value"].replace(",", "")) for launch in launches)
    return dict(zip(tokens, counts, strict=True))


def _decode(path: str, max_architecture: int, context: int, tokens: Sequence[Token]) -> None:
    driver.enter_primary_context()
    library = Library(Path(path))
    gpu = library.open_gpu(max_architecture)

    def load(image: str) -> Decoder:
        decoder = Decoder(library, gpu, Path(image), context)
        decoder.restore(decoder.make_context(context - len(tokens)))
        return decoder

    images = list({image for image, _ in tokens})
    with ThreadPoolExecutor(len(images)) as pool:
        decoders = dict(zip(images, pool.map(load, images), strict=True))
    for image, sms in tokens:
        decoders[image].set_sm_limit(sms)
        driver.call("cuProfilerStart")
        decoders[image].decode(1)
        driver.call("cuProfilerStop")


if __name__ == "__main__":
    try:
        _decode(*json.loads(sys.argv[1]))
    except (CheckError, OSError) as failure:
        sys.exit(describe(failure))
