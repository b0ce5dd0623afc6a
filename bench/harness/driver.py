"""The CUDA driver, for the few things that torch does not tell."""

import ctypes
import functools

from harness.errors import CheckError


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    """Calls a function of the driver, and raises its status unless that is success."""
    if status := getattr(_library(), name)(*arguments):
        raise CheckError(f"{name} failed with status {status}")


def enter_primary_context() -> None:
    """Makes that of the first GPU current on this thread, as torch would."""
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxPushCurrent_v2", context)
