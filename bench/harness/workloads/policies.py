"""Policies of growing size from host memory to host memory: on one core, launched and resident.

The first is the cart-pole's. The others are seeded, in f32, with residual KDA layers between two
linear maps. The GPU's forms have a few SMs, and every output of theirs must have the CPU's bits. All
are timed by the host's clock in loops inside the shim, in alternating bursts, with warm caches.
"""

import functools
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_void_p
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import torch

from harness.contenders.ours import Column
from harness.delta import TAPS
from harness.errors import CheckError
from harness.report import Cell, Row, Table
from harness.session import Session
from harness.timing import address

_CART_POLE = Path(__file__).resolve().parents[3] / "examples" / "cartpole" / "cartpole.dstep"
_CART_POLE_WIDTHS, _SEEDED_WIDTHS = (2, 1), (48, 12)
_BURSTS, _BURST_LENGTH, _WARM_UP_LENGTH = 20, 200, 20
# The CPU takes milliseconds over a large policy, which so gets fewer bursts.
_ENOUGH_S = 1.0
_SHARES = {"p50_us": 0.5, "p99_us": 0.99}


@dataclass(frozen=True)
class _Size:
    layers: int
    heads: int
    head_dim: int


_SIZES = (_Size(1, 1, 64), _Size(2, 2, 64), _Size(2, 2, 128), _Size(4, 4, 128))


def run(session: Session) -> None:
    """A row for each policy, for our first column."""
    if not session.program_columns:
        return
    title = f"Policies by layers x width, with {session.options.sms} SMs: µs, p50 / p99"
    seeded = {f"policy-{it.layers}x{it.heads * it.head_dim}": it for it in _SIZES}
    for name, size in {"policy-cartpole": None, **seeded}.items():
        session.add(Table("models", title), name, functools.partial(_measure, session, name, size))


def _measure(session: Session, name: str, size: _Size | None) -> Row:
    column, sms = session.program_columns[0], session.options.sms
    image, (input_width, output_width) = _CART_POLE, _CART_POLE_WIDTHS
    if size:
        source = _write_source(size, session.scratch / name)
        image = column.device.shim.pack(source, session.scratch / f"{name}.dstep")
        input_width, output_width = _SEEDED_WIDTHS
    steps, generator = _WARM_UP_LENGTH + _BURST_LENGTH, torch.Generator().manual_seed(1)
    inputs = 0.05 * torch.randn(steps, input_width, generator=generator)

    bursts: dict[str, list[torch.Tensor]] = {mode: [] for mode in ("CPU", "launched", "resident")}
    with ExitStack() as resources:
        loops = {mode: _load(column, image, mode, sms, resources) for mode in bursts}
        end_s = time.monotonic() + _ENOUGH_S
        while len(bursts["CPU"]) < _BURSTS and time.monotonic() < end_s:
            outputs = {mode: torch.full((steps, output_width), torch.nan) for mode in loops}
            for mode, loop in loops.items():
                bursts[mode].append(loop(inputs, outputs[mode])[_WARM_UP_LENGTH:])
                if not torch.equal(outputs[mode], outputs["CPU"]):
                    raise CheckError(f"the {mode} outputs differ from the CPU's")

    row = Row(name, {}, figures={"image_bytes": image.stat().st_size, "sms": sms})
    for mode, samples in bursts.items():
        figures = {key: float(torch.cat(samples).quantile(share)) for key, share in _SHARES.items()}
        row.cells[mode] = Cell(" / ".join(f"{us:.1f}" for us in figures.values()), dict(figures))
    return row


def _load(
    column: Column, image: Path, mode: str, sms: int, resources: ExitStack
) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    call, policy = column.device.shim.call, c_void_p()
    gpu = None if mode == "CPU" else column.device.handle
    call("policy_new", gpu, bytes(image), sms, mode == "resident", policy)
    resources.callback(call, "policy_free", policy)

    def loop(inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        samples_us = torch.empty(len(inputs), dtype=torch.float64)
        arrays = ((address(tensor), tensor.numel()) for tensor in (inputs, outputs, samples_us))
        call("policy_round_trips", policy, *(word for array in arrays for word in array))
        return samples_us

    return loop


def _write_source(size: _Size, folder: Path) -> Path:
    """A layer list, and weights under the names of FLA's `KimiDeltaAttention`."""
    (inputs, outputs), width, rank = _SEEDED_WIDTHS, size.heads * size.head_dim, size.head_dim
    mixer = {
        **{f"{part}_proj.weight": (width, width) for part in "qkvo"},
        **{f"{part}_conv1d.weight": (width, 1, TAPS) for part in "qkv"},
        **{f"{part}_proj.0.weight": (rank, width) for part in "fg"},
        **{f"{part}_proj.1.weight": (width, rank) for part in "fg"},
        "g_proj.1.bias": (width,),
        "b_proj.weight": (size.heads, width),
        "A_log": (size.heads,),
        "dt_bias": (width,),
        "o_norm.weight": (size.head_dim,),
    }
    shapes: dict[str, tuple[int, ...]] = {"in.weight": (width, inputs)}
    layers: list[object] = [{"type": "Linear", "module": "in", "bias": False}]
    for index in range(size.layers):
        shapes |= {f"kda{index}.{name}": shape for name, shape in mixer.items()}
        heads = {"num_heads": size.heads, "head_dim": size.head_dim}
        kda = {"type": "KimiDeltaAttention", "module": f"kda{index}", **heads}
        layers.append({"type": "Residual", "layers": [kda]})
    shapes["out.weight"] = (outputs, width)
    layers.append({"type": "Linear", "module": "out", "bias": False, "name": "action"})

    folder.mkdir(exist_ok=True)
    ports = {"inputs": [{"name": "seen", "width": inputs}], "outputs": ["action"]}
    (folder / "policy.json").write_text(json.dumps({**ports, "layers": layers}))
    generator = torch.Generator().manual_seed(1)
    weights = {
        name: torch.randn(shape, generator=generator) * shape[-1] ** -0.5
        for name, shape in shapes.items()
    }
    import_module("safetensors.torch").save_file(weights, folder / "model.safetensors")
    return folder
