"""flash-linear-attention over many tokens: `chunk_kda` or `chunk_gated_delta_rule`.

Alone, they get q, k and v already convolved. They do the L2 norms and both gates, and take and give
a state in f32. The chain also has FLA's gated norm, and its convolution once each for q, k and v,
since the chunk kernels want those contiguous. It is spared the convolution's window.

FLA's autotuner picks each kernel's tiles for its chunks of 64, and the search covers the state's
layout and the norm's tile. KDA's `safe_gate` is left out, as it changes the formula of the decay.
"""

from collections.abc import Mapping

import torch

from harness.contenders import fla_kernels as fla
from harness.search import Axes, Replay, Settings, Variant
from harness.sequence import Sequence

# Of the outputs and of the state. FLA rounds to bf16 between its kernels.
_TOLERANCES = (2e-2, 2e-2)


class FlaChunks:
    """KDA or GDN, with square heads."""

    def __init__(self, sequence: Sequence, is_chain: bool) -> None:
        self._sequence, self._is_chain = sequence, is_chain
        self._convolved = [] if is_chain else [it.bfloat16() for it in sequence.convolved()]
        self._states = _zero_states(sequence)

    def axes(self) -> Axes:
        """The layout, and in the chain the norm's tile."""
        return {**fla.RECURRENCE, **(fla.LONG_NORM if self._is_chain else {})}

    def variant(self, settings: Settings) -> Variant:
        """The kernels with these settings."""
        results: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def launch(layer: int) -> None:
            results[layer] = self._run(layer, settings)

        def check(replay: Replay) -> Mapping[str, float]:
            for result in results.values():
                for tensor in result:
                    tensor.fill_(torch.nan)
            replay()
            outputs, states = map(torch.cat, zip(*results.values(), strict=True))
            outputs = outputs if self._is_chain else self._sequence.normalised(outputs)
            states = states.mT if settings["value_first"] else states
            return self._sequence.check(outputs, states, _TOLERANCES)

        return Variant(launch, check)

    def _run(self, layer: int, settings: Settings) -> tuple[torch.Tensor, torch.Tensor]:
        s = self._sequence
        *q_k_v, g, beta, z = (it[None] for it in s.inputs(layer))
        if self._is_chain:
            parts = zip(q_k_v, s.conv_weight[layer].chunk(3), strict=True)
            q_k_v = [fla.convolve_all(x.flatten(2), weight).view(x.shape) for x, weight in parts]
        else:
            q_k_v = [it[layer, None] for it in self._convolved]
        outputs, state = fla.in_chunks(
            s.shape.rule,
            *q_k_v,
            g=g,
            beta=beta,
            initial_state=self._states[layer, None],
            state_v_first=settings["value_first"],
            use_qk_l2norm_in_kernel=True,
            use_beta_sigmoid_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=s.a_log[layer],
            dt_bias=s.dt_bias[layer],
        )
        if self._is_chain:
            gate = "sigmoid" if s.shape.rule == "kda" else "silu"
            outputs = fla.gated_norm(outputs, z, s.norm_weight[layer], gate, settings).view(z.shape)
        return outputs, state


def most_accurately(sequence: Sequence) -> tuple[torch.Tensor, torch.Tensor]:
    """The outputs and final states, with all around the chunk kernels in f64.

    Only their q, k, v and outputs are rounded to bf16, once each. The gates reach them in f32.
    """
    *q_k_v, g, beta = sequence.rule_inputs()
    outputs, states = fla.in_chunks(
        sequence.shape.rule,
        *(it.bfloat16() for it in q_k_v),
        g=g.float(),
        beta=beta.float(),
        initial_state=_zero_states(sequence),
    )
    return sequence.normalised(outputs), states


def _zero_states(sequence: Sequence) -> torch.Tensor:
    shape = sequence.shape
    return sequence.a_log.new_zeros(sequence.layers, shape.heads, shape.key_dim, shape.value_dim)
