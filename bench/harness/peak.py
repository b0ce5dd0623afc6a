"""The most memory that decoding takes beyond an empty CUDA context.

It is measured in a process of its own, without torch. The host's part is the growth of the resident
set, mapped files and pinned pages included, as another thread sees it every millisecond. The
device's part is the fall in the driver's free memory, so nothing else may allocate meanwhile.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t
from pathlib import Path

from harness import driver
from harness.decoder import Decoder
from harness.errors import CheckError, describe
from harness.library import Library

_INTERVAL_S = 0.001


def measure(
    library: Path, max_architecture: int, image: Path, tokens: int, compiles: bool
) -> dict[str, int]:
    """`host_bytes` and `device_bytes`. If it `compiles`, the driver's cache of kernels is off."""
    arguments = map(str, (library, max_architecture, image, tokens))
    child = subprocess.run(
        [sys.executable, "-m", __name__, *arguments],
        env=os.environ | ({"CUDA_CACHE_DISABLE": "1"} if compiles else {}),
        cwd=Path(__file__).resolve().parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    if child.returncode:
        raise CheckError(child.stderr.strip() or f"the process ended with {child.returncode}")
    return dict(json.loads(child.stdout))


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _free_device_bytes() -> int:
    free, total = c_size_t(), c_size_t()
    driver.call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value


def _decode(path: str, max_architecture: int, image: str, tokens: int) -> None:
    """Leaves the model loaded."""
    library = Library(Path(path))
    Decoder(library, library.open_gpu(max_architecture), Path(image), tokens).decode(tokens)


def _main(library: str, max_architecture: str, image: str, tokens: str) -> None:
    driver.enter_primary_context()
    free_bytes, empty_bytes = _free_device_bytes(), _resident_bytes()
    peak_bytes = empty_bytes
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(_decode, library, int(max_architecture), image, int(tokens))
        while not work.done():
            time.sleep(_INTERVAL_S)
            peak_bytes = max(peak_bytes, _resident_bytes())
        work.result()
    # The library takes device memory once, so the most is what it has now.
    device_bytes = free_bytes - _free_device_bytes()
    print(json.dumps({"host_bytes": peak_bytes - empty_bytes, "device_bytes": device_bytes}))


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except (CheckError, OSError) as failure:
        sys.exit(describe(failure))
