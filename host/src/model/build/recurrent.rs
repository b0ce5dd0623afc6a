//! Mixers with a state of fixed size.

use deltastep_image::{Record, Role, layer};

use super::{Build, Optionally, Target, UNSET, frame, with_formats};
use crate::layers::{Gdn, GdnProjection, GdnShape, Kda, KdaProjection, KdaShape};
use crate::layers::{Mamba2, Mamba2Projection, Mamba2Shape};
use crate::{Buffer, DeltaShape, Gate, StepWeights};

impl Build<'_, '_> {
    pub(super) fn gdn(&mut self, record: &Record, settings: layer::Gdn, x: Buffer, out: Buffer) {
        use GdnProjection::{A, B, Out, Qkv, Z};
        let shape =
            GdnShape::new(frame(settings.frame), step(DeltaShape::gdn, settings.step), UNSET);
        let maps = [(Role::Qkv, Qkv), (Role::Z, Z), (Role::A, A), (Role::B, B), (Role::Out, Out)];
        let gdn = Gdn::new(self.b, with_formats(record, shape, GdnShape::with_format, &maps));
        let (state, w) = (gdn.state(self.b), gdn.weights());
        gdn.apply(self.b, state, x, out);

        self.load_vectors(record, &[(Role::InputNorm, w.input_norm)]);
        let matrices = [Some(w.qkv), w.z, Some(w.a), Some(w.b), Some(w.out)];
        self.load_maps(record, maps, matrices);
        self.load_step(record, w.step);
    }

    pub(super) fn kda(&mut self, record: &Record, settings: layer::Kda, x: Buffer, out: Buffer) {
        use KdaProjection::{B, Fa, Fb, Ga, Gb, K, Out, Q, V};
        let step = step(DeltaShape::kda, settings.step)
            .given(settings.lower_bound, DeltaShape::with_lower_bound);
        let shape =
            KdaShape::new(frame(settings.frame), step, UNSET).with_rank(settings.rank as usize);
        let maps = [
            (Role::Q, Q),
            (Role::K, K),
            (Role::V, V),
            (Role::B, B),
            (Role::Fa, Fa),
            (Role::Fb, Fb),
            (Role::Ga, Ga),
            (Role::Gb, Gb),
            (Role::Out, Out),
        ];
        let kda = Kda::new(self.b, with_formats(record, shape, KdaShape::with_format, &maps));
        let (state, w) = (kda.state(self.b), kda.weights());
        kda.apply(self.b, state, x, out);

        self.load_vectors(record, &[(Role::InputNorm, w.input_norm)]);
        let [q, k, v, b, f_a, f_b, out] = [w.q, w.k, w.v, w.b, w.f_a, w.f_b, w.out].map(Some);
        self.load_maps(record, maps, [q, k, v, b, f_a, f_b, w.g_a, w.g_b, out]);
        self.load_step(record, w.step);
    }

    pub(super) fn mamba2(
        &mut self,
        record: &Record,
        settings: layer::Mamba2,
        x: Buffer,
        out: Buffer,
    ) {
        let [heads, head_dim, state_size] =
            [settings.heads, settings.head_dim, settings.state_size].map(|size| size as usize);
        let max_time_step = settings.max_time_step.unwrap_or(f32::INFINITY);
        let shape = Mamba2Shape::new(frame(settings.frame), heads, head_dim, state_size, UNSET)
            .with_groups(settings.groups as usize)
            .with_taps(settings.taps as usize)
            .with_time_step_limit(settings.min_time_step, max_time_step)
            .with_norm_eps(settings.out_norm_eps)
            .when(!settings.conv_bias, Mamba2Shape::without_conv_bias)
            .when(settings.biases, Mamba2Shape::with_biases);
        let maps = [(Role::In, Mamba2Projection::In), (Role::Out, Mamba2Projection::Out)];
        let mamba2 =
            Mamba2::new(self.b, with_formats(record, shape, Mamba2Shape::with_format, &maps));
        let (state, w) = (mamba2.state(self.b), mamba2.weights());
        mamba2.apply(self.b, state, x, out);

        self.load_maps(record, maps, [Some(w.in_proj), Some(w.out_proj)]);
        self.load(record, Role::Conv, Some(Target::Taps(w.conv)));
        let vectors = [
            (Role::InputNorm, w.input_norm),
            (Role::InBias, w.in_bias),
            (Role::ConvBias, w.conv_bias),
            (Role::ALog, Some(w.a_log)),
            (Role::DtBias, Some(w.dt_bias)),
            (Role::D, Some(w.d)),
            (Role::OutNorm, Some(w.norm)),
            (Role::OutBias, w.out_bias),
        ];
        self.load_vectors(record, &vectors);
    }

    fn load_step(&mut self, record: &Record, weights: StepWeights) {
        use Role::{ALog, Conv, ConvBias, DtBias, GateBias, OutNorm};
        for role in [Conv, ConvBias, ALog, DtBias, GateBias, OutNorm] {
            self.load(record, role, Some(Target::Step(weights)));
        }
    }
}

fn step(rule: fn(usize, usize) -> DeltaShape, step: layer::Step) -> DeltaShape {
    let gate = match step.gate {
        layer::Gate::None => Gate::None,
        layer::Gate::Sigmoid => Gate::Sigmoid,
        layer::Gate::Silu => Gate::Silu,
    };
    rule(step.value_heads as usize, step.key_dim as usize)
        .with_key_heads(step.key_heads as usize)
        .with_value_dim(step.value_dim as usize)
        .with_taps(step.taps as usize)
        .with_gate(gate)
        .with_norm_eps(step.out_norm_eps)
        .when(step.taps == 0, DeltaShape::without_convolution)
        .when(step.negative_eigenvalues, DeltaShape::with_negative_eigenvalues)
}
