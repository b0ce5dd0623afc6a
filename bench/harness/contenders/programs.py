"""deltastep on a job, through its public API: a `Program` for each layer, on torch's stream."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import torch

from harness.delta import Shape
from harness.errors import CheckError
from harness.job import Instance, Tensors
from harness.program import Order, Ports, Program
from harness.search import Axes, Replay, Settings, Variant
from harness.shim import Device, Layer, Token
from harness.timing import address, current_stream

# Rounding the output to bf16 gives 1.7e-3, and all that comes before it is f32.
_TOLERANCE = 3e-3


class _OnJob:
    """What has no settings, and writes the job's outputs to buffers of its own."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        answers = zip(instance.job.outputs.items(), instance.expected[0], strict=True)
        self._outputs = {
            name: instance.for_each_layer(answer.to(dtype)) for (name, dtype), answer in answers
        }

    def axes(self) -> Axes:
        """None: a user gets what the library chooses."""
        return {}

    def _tensors(self, layer: int) -> list[dict[str, torch.Tensor]]:
        sides = (self._instance.inputs, self._outputs)
        return [{name: tensor[layer] for name, tensor in side.items()} for side in sides]

    def _check_outputs(self, replay: Replay) -> dict[str, float]:
        outputs = [layers.unbind() for layers in self._outputs.values()]
        return self._instance.check(replay, outputs, _TOLERANCE)


class Programs(_OnJob):
    """The job's recipe, on the whole card or on a few SMs. `resources` frees it."""

    def __init__(self, device: Device, instance: Instance, resources: ExitStack) -> None:
        super().__init__(instance)
        self._sm_limit: int | None = None
        self._ports = [Ports.of(instance.job, *self._tensors(i)) for i in range(instance.layers)]
        order = Order.of(instance, self._ports[0])

        def build(_: int) -> Program:
            program = Program(device, order)
            resources.callback(program.free)
            return program

        # The first has the driver compile the kernels. The rest lay out their weights side by side.
        self._programs = [build(0)]
        with ThreadPoolExecutor() as pool:
            self._programs += pool.map(build, range(1, instance.copies))

    def confined_to(self, sm_limit: int | None) -> "Programs":
        """Sets the limit for later variants."""
        self._sm_limit = sm_limit
        for program in self._programs:
            program.set_sm_limit(sm_limit)
        return self

    def variant(self, settings: Settings) -> Variant:
        """One launch for each layer."""
        stream, programs = current_stream(), self._programs
        return Variant(
            lambda layer: programs[layer % len(programs)].enqueue(stream, self._ports[layer]),
            self._check,
        )

    def _check(self, replay: Replay) -> dict[str, float]:
        if self._sm_limit:
            sides = ({name: x.cpu() for name, x in side.items()} for side in self._tensors(0))
            sms_used = self._programs[0].sms_used(Ports.of(self._instance.job, *sides))
            if sms_used != self._sm_limit:
                raise CheckError(f"the program ran on {sms_used} SMs, not on {self._sm_limit}")
        if self._instance.job.states:
            for program in self._programs:
                program.reset()
        return self._check_outputs(replay)


class DeltaSteps(_OnJob):
    """A fused step's job on `DeltaStep`, as the peer of the same op in a program."""

    def __init__(self, device: Device, instance: Instance, resources: ExitStack) -> None:
        super().__init__(instance)
        numbers = instance.job.numbers
        shape = Shape("kda" if numbers["kda"] else "gdn", 1, int(numbers["heads"]))
        tensors = Tensors(**instance.weights)
        weights = tuple(
            w.float().cpu() for w in (tensors.taps, tensors.a_log, tensors.dt_bias, tensors.norm)
        )
        self._layers = [
            resources.enter_context(Layer(device, shape, weights)) for _ in range(instance.layers)
        ]

    def variant(self, settings: Settings) -> Variant:
        """One launch for each layer."""

        def launch(layer: int) -> None:
            tensors = (tensor for side in self._tensors(layer) for tensor in side.values())
            self._layers[layer].enqueue(current_stream(), Token(*map(address, tensors)))

        def check(replay: Replay) -> dict[str, float]:
            for layer in self._layers:
                layer.reset()
            return self._check_outputs(replay)

        return Variant(launch, check)
