"""deltastep over many tokens: one `DeltaStep` for each layer, with one piece on torch's stream."""

from contextlib import ExitStack
from typing import Self

import torch

from harness.errors import CheckError
from harness.library import Pieces
from harness.search import Axes, Replay, Settings, Variant
from harness.sequence import Sequence
from harness.shim import Device, Layer
from harness.timing import current_stream

# Of the outputs and of the state. Rounding to bf16 alone gives 1.7e-3.
_FAST_TOLERANCES, _EXACT_TOLERANCES = (1e-2, 1e-2), (3e-3, 1e-4)


class OurPieces(ExitStack):
    """Either mode, on the whole card. Nothing is loaded before `with`, and leaving it frees all."""

    def __init__(
        self, device: Device, sequence: Sequence, is_fast: bool, dtype: torch.dtype = torch.bfloat16
    ) -> None:
        super().__init__()
        self._device, self._sequence, self._is_fast = device, sequence, is_fast
        self._outputs = torch.empty_like(sequence.z, dtype=dtype)
        self._layers: list[Layer] = []

    def __enter__(self) -> Self:
        sequence, pieces = self._sequence, Pieces(self._sequence.tokens, self._is_fast)
        with ExitStack() as loaded:
            for weights in map(sequence.host_weights, range(sequence.layers)):
                layer = Layer(self._device, sequence.shape, weights, pieces=pieces)
                self._layers.append(loaded.enter_context(layer))
            self.push(loaded.pop_all())
        return self

    def axes(self) -> Axes:
        """None: a user gets what the library chooses."""
        return {}

    def variant(self, settings: Settings) -> Variant:
        """A piece of each layer. A replay goes on from the state that the last one left."""
        tolerances = _FAST_TOLERANCES if self._is_fast else _EXACT_TOLERANCES
        return Variant(
            self.launch, lambda replay: self._sequence.check(*self.results(replay), tolerances)
        )

    def launch(self, layer: int) -> None:
        """Queues one layer's piece."""
        inputs = self._sequence.inputs(layer)
        self._layers[layer].enqueue_piece(current_stream(), inputs, self._outputs[layer])

    def results(self, replay: Replay) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs and the final states, when this runs every layer from an empty slot."""
        for layer in self._layers:
            layer.reset()
        self._outputs.fill_(torch.nan)
        replay()
        self.check_commits()
        states = torch.stack([layer.state(0) for layer in self._layers])
        return self._outputs, states.to(self._outputs.device)

    def check_commits(self) -> None:
        """A piece that failed is one that a prefill would have to take again."""
        if failures := sum(layer.failures() for layer in self._layers):
            raise CheckError(f"{failures} pieces met a value that is not finite")
