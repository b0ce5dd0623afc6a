"""Binds the C functions of `bench/src` for steps and programs, over torch's tensors."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Self

import torch

from harness.delta import Problem, Shape
from harness.library import Library, Pieces, Signatures
from harness.timing import address


class _Shape(ctypes.Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("batch", "heads", "key_dim", "value_dim")),
        ("recorded_steps", c_size_t),
        ("gdn", c_bool),
        ("pieces", Pieces),
    )

    @classmethod
    def of(cls, shape: Shape, recorded_steps: int = 0, pieces: Pieces | None = None) -> Self:
        sizes = (shape.batch, shape.heads, shape.key_dim, shape.value_dim, recorded_steps)
        return cls(*sizes, shape.rule == "gdn", pieces or Pieces())


class Token(ctypes.Structure):
    """The addresses of one layer's inputs and output."""

    _fields_ = tuple((name, c_void_p) for name in ("q", "k", "v", "g", "beta", "z", "output"))
    _owners: list[torch.Tensor]

    @classmethod
    def of(cls, problem: Problem, layer: int, on_host: bool = False) -> Self:
        """Points into the problem's buffers, or with `on_host` at host copies if need be."""
        p = problem
        tensors = [tensor[layer] for tensor in (p.q, p.k, p.v, p.g, p.beta, p.z, p.output)]
        if on_host:
            tensors = [tensor.cpu() for tensor in tensors]
        token = cls(*map(address, tensors))
        token._owners = tensors
        return token


_FOOTPRINT = ("state_bytes", "device_bytes", "pinned_bytes", "arena_bytes")
_SIGNATURES: Signatures = {
    "footprint": [POINTER(_Shape), c_uint64 * len(_FOOTPRINT)],
    "layer_new": [c_void_p, POINTER(_Shape), *[c_void_p] * 4, POINTER(c_void_p)],
    "layer_free": [c_void_p],
    "layer_architecture": [c_void_p, POINTER(c_uint32)],
    "layer_set_sm_limit": [c_void_p, c_size_t],
    "layer_reset": [c_void_p],
    "layer_read_state": [c_void_p, c_size_t, c_void_p],
    "layer_enqueue": [c_void_p, c_void_p, POINTER(Token)],
    "layer_enqueue_piece": [c_void_p, c_void_p, POINTER(Token), c_bool],
    "layer_failures": [c_void_p, POINTER(c_uint64)],
    "layer_sms_used": [c_void_p, POINTER(Token), POINTER(c_size_t)],
    "layer_round_trips": [c_void_p, POINTER(Token), c_bool, c_size_t, c_void_p],
    "program_new": [c_void_p, c_void_p, POINTER(c_void_p)],
    "program_free": [c_void_p],
    "program_set_sm_limit": [c_void_p, c_size_t],
    "program_reset": [c_void_p],
    "program_enqueue": [c_void_p, c_void_p, c_void_p],
    "program_sms_used": [c_void_p, c_void_p, POINTER(c_size_t)],
    "empty_round_trips": [c_size_t, c_void_p],
    "graph_round_trips": [c_void_p, c_void_p, c_size_t, c_void_p],
}


def host_weights(problem: Problem) -> list[tuple[torch.Tensor, ...]]:
    """Each layer's weights in host memory, in the order that `Layer` takes them."""
    tensors = (problem.conv_weight, problem.a_log, problem.dt_bias, problem.norm_weight)
    return list(zip(*(tensor.cpu() for tensor in tensors), strict=True))


class Shim(Library):
    """One build of the library."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, _SIGNATURES)

    def footprint(self, shape: Shape) -> dict[str, int]:
        """The memory that a layer with a slot for each row takes, on a GPU."""
        sizes = (c_uint64 * len(_FOOTPRINT))()
        self.call("footprint", _Shape.of(shape), sizes)
        return dict(zip(_FOOTPRINT, sizes, strict=True))

    def empty_round_trips_us(self, count: int) -> torch.Tensor:
        """Times launches of an empty kernel, each with its synchronise."""
        samples_us = torch.empty(count, dtype=torch.float64)
        self.call("empty_round_trips", count, address(samples_us))
        return samples_us

    def graph_round_trips_us(self, graph: c_void_p, stream: c_void_p, count: int) -> torch.Tensor:
        """The same for a graph."""
        samples_us = torch.empty(count, dtype=torch.float64)
        self.call("graph_round_trips", graph, stream, count, address(samples_us))
        return samples_us


class Device:
    """The first GPU, open until the process ends. A `max_architecture` of 0 sets no limit."""

    def __init__(self, shim: Shim, max_architecture: int, stream: c_void_p) -> None:
        self.shim, self.handle = shim, shim.open_gpu(max_architecture, stream)


class Layer:
    """A `DeltaStep` with a slot for each row of the batch. Leaving `with` frees it."""

    def __init__(
        self,
        device: Device,
        shape: Shape,
        weights: tuple[torch.Tensor, ...],
        recorded_steps: int = 0,
        pieces: Pieces | None = None,
    ) -> None:
        self._call, self._shape, self._handle = device.shim.call, shape, c_void_p()
        sizes, addresses = _Shape.of(shape, recorded_steps, pieces), map(address, weights)
        self._call("layer_new", device.handle, sizes, *addresses, self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._call("layer_free", self._handle)

    def architecture(self) -> int:
        """The kernel image in use, such as 87."""
        architecture = c_uint32()
        self._call("layer_architecture", self._handle, architecture)
        return architecture.value

    def set_sm_limit(self, sms: int | None) -> None:
        """Confines later steps to this many SMs."""
        self._call("layer_set_sm_limit", self._handle, sms or 0)

    def reset(self) -> None:
        """Zeroes every slot."""
        self._call("layer_reset", self._handle)

    def state(self, row: int) -> torch.Tensor:
        """A slot's state, `[H, K, V]`, once all queued work is done."""
        torch.cuda.synchronize()
        state = torch.empty(self._shape.heads, self._shape.key_dim, self._shape.value_dim)
        self._call("layer_read_state", self._handle, row, address(state))
        return state

    def enqueue(self, stream: c_void_p, token: Token) -> None:
        """Queues a step over device buffers."""
        self._call("layer_enqueue", self._handle, stream, token)

    def enqueue_piece(
        self, stream: c_void_p, inputs: Sequence[torch.Tensor], output: torch.Tensor
    ) -> None:
        """Queues a whole piece of the first slot, over device buffers. The output may be f32."""
        piece, is_f32 = Token(*map(address, (*inputs, output))), output.dtype == torch.float32
        self._call("layer_enqueue_piece", self._handle, stream, piece, is_f32)

    def failures(self) -> int:
        """The first slot's steps and pieces that did not commit, once all queued work is done."""
        torch.cuda.synchronize()
        failures = c_uint64()
        self._call("layer_failures", self._handle, failures)
        return failures.value

    def sms_used(self, token: Token) -> int:
        """Takes a step from host buffers, and counts the SMs that worked on it."""
        sms = c_size_t()
        self._call("layer_sms_used", self._handle, token, sms)
        return sms.value

    def round_trips_us(self, token: Token, count: int, is_resident: bool = False) -> torch.Tensor:
        """Times steps from host buffers."""
        samples_us = torch.empty(count, dtype=torch.float64)
        self._call(
            "layer_round_trips", self._handle, token, is_resident, count, address(samples_us)
        )
        return samples_us
