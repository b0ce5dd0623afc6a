//! Gated MLPs, alone and as experts.

use deltastep_image::layer::{self, Scores};
use deltastep_image::{Record, Role};

use super::{Build, Optionally, UNSET, frame, size_if_any, with_formats};
use crate::layers::{Experts, ExpertsProjection, ExpertsShape, Mlp, MlpProjection, MlpShape};
use crate::{Buffer, Gating, Router};

impl Build<'_, '_> {
    pub(super) fn mlp(&mut self, record: &Record, settings: layer::Mlp, x: Buffer, out: Buffer) {
        use MlpProjection::{Down, Gate, Up};
        let shape = MlpShape::new(frame(settings.frame), settings.width as usize, UNSET)
            .with_gating(gating(settings.gating))
            .when(settings.biases, MlpShape::with_biases);
        let maps = [(Role::Gate, Gate), (Role::Up, Up), (Role::Down, Down)];
        let mlp = Mlp::new(self.b, with_formats(record, shape, MlpShape::with_format, &maps));
        mlp.apply(self.b, x, out);

        let w = mlp.weights().gated;
        self.load_maps(record, maps, [w.gate, w.up, w.down].map(Some));
        let vectors = [
            (Role::InputNorm, mlp.weights().input_norm),
            (Role::GateBias, w.gate_bias),
            (Role::UpBias, w.up_bias),
            (Role::DownBias, w.down_bias),
        ];
        self.load_vectors(record, &vectors);
    }

    pub(super) fn experts(
        &mut self,
        record: &Record,
        settings: layer::Experts,
        x: Buffer,
        out: Buffer,
    ) {
        let [experts, routes, width] =
            [settings.experts, settings.routes, settings.width].map(|size| size as usize);
        let with_shared = if settings.shared_scale {
            ExpertsShape::with_scaled_shared_expert
        } else {
            ExpertsShape::with_shared_expert
        };
        let shape = ExpertsShape::new(frame(settings.frame), experts, routes, width, UNSET)
            .with_router(router(settings))
            .with_gating(gating(settings.gating))
            .when(settings.score_bias, ExpertsShape::with_selection_bias)
            .given(size_if_any(settings.shared_width), with_shared);
        let maps = [
            (Role::Router, ExpertsProjection::Router),
            (Role::Gate, ExpertsProjection::Gate),
            (Role::Up, ExpertsProjection::Up),
            (Role::Down, ExpertsProjection::Down),
            (Role::SharedGate, ExpertsProjection::SharedGate),
            (Role::SharedUp, ExpertsProjection::SharedUp),
            (Role::SharedDown, ExpertsProjection::SharedDown),
            (Role::SharedScale, ExpertsProjection::SharedScale),
        ];
        let layer =
            Experts::new(self.b, with_formats(record, shape, ExpertsShape::with_format, &maps));
        layer.apply(self.b, x, out);

        let w = layer.weights();
        let [router, gate, up, down] =
            [w.router, w.routed.gate, w.routed.up, w.routed.down].map(Some);
        let [shared_gate, shared_up, shared_down] =
            w.shared.map_or([None; 3], |shared| [shared.gate, shared.up, shared.down].map(Some));
        let matrices =
            [router, gate, up, down, shared_gate, shared_up, shared_down, w.shared_scale];
        self.load_maps(record, maps, matrices);
        let vectors = [(Role::InputNorm, w.input_norm), (Role::ScoreBias, w.selection_bias)];
        self.load_vectors(record, &vectors);
    }
}

fn gating(gating: layer::Gating) -> Gating {
    match gating {
        layer::Gating::Silu => Gating::SILU,
        layer::Gating::GeluTanh => Gating::GELU,
    }
}

fn router(settings: layer::Experts) -> Router {
    let router = match settings.scores {
        Scores::Softmax => Router::softmax(),
        Scores::Sigmoid => Router::sigmoid(),
    };
    let with_groups =
        |router: Router, groups| router.with_groups(groups, settings.kept_groups as usize);
    router
        .given(size_if_any(settings.groups), with_groups)
        .when(settings.renormalize, Router::with_renormalization)
        .given(settings.scale, Router::with_scale)
}
