"""A job's peer: PyTorch's operators or FLA's kernels, called eagerly while the graph is captured."""

import torch

from harness.job import Instance, Peer, Tensors, as_tuple
from harness.matrices import for_pytorch
from harness.search import Axes, Replay, Settings, Variant

# The peers round to bf16 between their kernels.
_TOLERANCE = 2e-2


class Pytorch:
    """One peer, with its own weights and states for each layer."""

    def __init__(self, instance: Instance, peer: Peer) -> None:
        self._instance, self._peer = instance, peer
        weights = peer.rearrange(instance.weights)
        copies = [
            {name: for_pytorch(weight) for name, weight in weights.items()}
            for _ in range(instance.copies)
        ]
        self._layers = [
            Tensors(
                **{name: inputs[layer] for name, inputs in instance.inputs.items()},
                **copies[layer % instance.copies],
                **instance.zero_states(),
            )
            for layer in range(instance.layers)
        ]

    def axes(self) -> Axes:
        """Whatever the peer offers: tiles, layouts, libraries."""
        return self._peer.axes

    def variant(self, settings: Settings) -> Variant:
        """The peer with these settings."""
        torch.backends.cuda.preferred_blas_library(settings.get("blas", "cublas"))
        for tensors in self._layers:
            tensors.settings = settings
            if self._peer.prepare:
                self._peer.prepare(tensors)
        results: dict[int, tuple[torch.Tensor, ...]] = {}

        def launch(layer: int) -> None:
            results[layer] = as_tuple(self._peer.run(self._layers[layer]))

        def check(replay: Replay) -> dict[str, float]:
            for tensors in self._layers:
                for name in self._instance.job.states:
                    getattr(tensors, name).zero_()
            outputs = list(zip(*results.values(), strict=True))
            return self._instance.check(replay, outputs, _TOLERANCE)

        return Variant(launch, check)
