"""Binds the C functions of `bench/src` that need no torch. `shim` adds the others."""

import ctypes
import os
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_char_p, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from harness.errors import CheckError, SetupError

Signatures = Mapping[str, list[Any]]
"""Each function returns null, or the text of an error."""


class Pieces(ctypes.Structure):
    """The room for a prefill. Without tokens there is none."""

    _fields_ = (("tokens", c_size_t), ("is_fast", c_bool))


_ARRAY = (c_void_p, c_size_t)
_SIGNATURES: Signatures = {
    "device_open": [c_uint32, c_void_p, POINTER(c_void_p)],
    "image_pack": [c_char_p, c_uint8, c_char_p],
    "decoder_load": [c_void_p, c_char_p, c_size_t, c_size_t, POINTER(c_void_p)],
    "decoder_free": [c_void_p],
    "decoder_sizes": [c_void_p, c_uint64 * 3],
    "decoder_set_sm_limit": [c_void_p, c_size_t],
    "decoder_snapshot": [c_void_p, c_size_t, c_void_p, POINTER(c_size_t)],
    "decoder_restore": [c_void_p, *_ARRAY],
    "decoder_decode": [c_void_p, *_ARRAY * 2],
    "decoder_sms_used": [c_void_p, POINTER(c_size_t)],
    "decoder_enqueue": [c_void_p, c_void_p, c_void_p],
    "prompter_load": [c_void_p, c_char_p, c_size_t, POINTER(Pieces), c_bool, POINTER(c_void_p)],
    "prompter_free": [c_void_p],
    "prompter_sizes": [c_void_p, c_uint64 * 4],
    "prompter_set_sm_limit": [c_void_p, c_size_t],
    "prompter_read": [c_void_p, *_ARRAY, c_bool, c_void_p, c_void_p],
    "prompter_snapshot": [c_void_p, c_void_p, POINTER(c_size_t)],
    "policy_new": [c_void_p, c_char_p, c_size_t, c_bool, POINTER(c_void_p)],
    "policy_free": [c_void_p],
    "policy_round_trips": [c_void_p, *_ARRAY * 3],
}


class Library:
    """One build of `libdeltastep_bench.so`."""

    def __init__(self, path: Path, more: Signatures | None = None) -> None:
        try:
            library = ctypes.CDLL(str(path))
        except OSError as error:
            raise SetupError(f"not a build of deltastep-bench: {error}") from None
        signatures = {**_SIGNATURES, **(more or {})}
        # An older build lacks some functions, and can still be compared in the other rows.
        found = {name: getattr(library, f"bench_{name}", None) for name in signatures}
        self._functions = {name: function for name, function in found.items() if function}
        for name, function in self._functions.items():
            function.argtypes, function.restype = signatures[name], c_char_p

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function, and raises the error that it reports."""
        if name not in self._functions:
            raise CheckError(f"the library has no function bench_{name}")
        if error := self._functions[name](*arguments):
            raise CheckError(error.decode())

    def open_gpu(self, max_architecture: int, stream: c_void_p | None = None) -> c_void_p:
        """The first GPU, open until the process ends. A `max_architecture` of 0 sets no limit."""
        handle = c_void_p()
        self.call("device_open", max_architecture, stream, handle)
        return handle

    def pack(self, source: str | Path, image: Path, bits: int = 0) -> Path:
        """Writes the file `image`. Without `bits`, weights stay as they are stored."""
        self.call("image_pack", os.fsencode(source), bits, bytes(image))
        return image
