"""A job as the shim takes it. The structures mirror `bench/src/order.rs`."""

import ctypes
from collections.abc import Iterable, Mapping
from ctypes import byref, c_char_p, c_double, c_size_t, c_void_p
from typing import Self

import torch

from harness.draws import BF16, F16, F32, INDEX
from harness.job import Instance, Job
from harness.matrices import Affine
from harness.shim import Device

_DTYPES = (F32, BF16, F16, INDEX)


class _Number(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class _Array(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("address", c_void_p),
        *((name, c_size_t) for name in ("rows", "width", "dtype")),
    )

    @classmethod
    def of(cls, name: str, tensor: torch.Tensor, rows: int) -> Self:
        width, dtype = tensor.numel() // rows, _DTYPES.index(tensor.dtype)
        return cls(name.encode(), tensor.data_ptr(), rows, width, dtype)


class _List(ctypes.Structure):
    _fields_ = (("first", ctypes.POINTER(ctypes.c_byte)), ("len", c_size_t))

    @classmethod
    def of(cls, kind: type[ctypes.Structure], items: Iterable[ctypes.Structure]) -> Self:
        """ctypes keeps the array, and the strings in it, for as long as the pointer."""
        items = list(items)
        return cls(
            ctypes.cast((kind * len(items))(*items), ctypes.POINTER(ctypes.c_byte)), len(items)
        )


class Ports(ctypes.Structure):
    """The tensors of one step, which it keeps alive."""

    _fields_ = (("inputs", _List), ("outputs", _List))
    _owners: object

    @classmethod
    def of(
        cls, job: Job, inputs: Mapping[str, torch.Tensor], outputs: Mapping[str, torch.Tensor]
    ) -> Self:
        """Points at dense tensors."""

        def port(name: str, tensor: torch.Tensor) -> _Array:
            return _Array.of(name, tensor, job.batch * (1 if name in job.sums else job.tokens))

        sides = (inputs, outputs)
        ports = cls(*(_List.of(_Array, (port(*item) for item in side.items())) for side in sides))
        ports._owners = sides
        return ports


class Order(ctypes.Structure):
    """A recipe's name and its parts, with a copy of the weights in host memory."""

    _fields_ = (
        ("recipe", c_char_p),
        *(("batch", c_size_t), ("tokens", c_size_t)),
        ("ports", Ports),
        *(("weights", _List), ("numbers", _List)),
    )
    _owners: object

    @classmethod
    def of(cls, instance: Instance, ports: Ports) -> Self:
        """`ports` gives the sizes and types of the inputs and outputs."""
        job, numbers = instance.job, dict(instance.job.numbers)
        weights: dict[str, torch.Tensor] = {}
        for name, weight in instance.weights.items():
            if isinstance(weight, Affine):
                weights |= {f"{name}.scales": weight.scales, f"{name}.biases": weight.biases}
                numbers[f"{name}.group"] = weight.group
            weights[name] = weight.codes if isinstance(weight, Affine) else weight
        weights = {name: weight.cpu() for name, weight in weights.items()}
        arrays = (_Array.of(name, w, w.numel() // w.shape[-1]) for name, w in weights.items())
        order = cls(
            *(job.recipe.encode(), job.batch, job.tokens, ports),
            _List.of(_Array, arrays),
            _List.of(_Number, (_Number(name.encode(), value) for name, value in numbers.items())),
        )
        order._owners = weights
        return order


class Program:
    """A `Program` with a slot for each row of the batch."""

    def __init__(self, device: Device, order: Order) -> None:
        self._call, self._handle = device.shim.call, c_void_p()
        self._call("program_new", device.handle, byref(order), self._handle)

    def free(self) -> None:
        """Gives its memory back. It must not be used again."""
        self._call("program_free", self._handle)

    def set_sm_limit(self, sms: int | None) -> None:
        """Confines later steps to this many SMs."""
        self._call("program_set_sm_limit", self._handle, sms or 0)

    def reset(self) -> None:
        """Zeroes every slot."""
        self._call("program_reset", self._handle)

    def enqueue(self, stream: c_void_p, ports: Ports) -> None:
        """Queues a step over device buffers."""
        self._call("program_enqueue", self._handle, stream, byref(ports))

    def sms_used(self, ports: Ports) -> int:
        """Takes a step from host buffers, and counts the SMs that worked on it."""
        sms = c_size_t()
        self._call("program_sms_used", self._handle, byref(ports), sms)
        return sms.value
