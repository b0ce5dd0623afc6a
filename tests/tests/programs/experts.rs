//! Routers and the stages of a mixture, beyond what holds for every case of the catalogue.

use deltastep::Dtype::{Bf16, F16, F32, U32};
use deltastep::{
    self as api, Activate, Buffer, Builder, Capacity, Compacted, Device, ExpertBias, GateUp,
    Gating, Indices, MatrixShape, Route,
};
use deltastep_check::{
    Ids, Map, MapShape, Mixture, Room, Rows, Schedule, Sides, Sorted, Storage, Twin, Values,
};
use deltastep_reference::experts::{self, Groups, Router, Score};
use deltastep_reference::{Rng, check};
use deltastep_tests::caller::{Caller, DeviceRows, Placement};
use deltastep_tests::twins::{assert_right, mistake_in, step_once};
use deltastep_tests::{Target, assert_same_bits, test_on};

test_on!([cpu, gpu, older_images]:
    a_tie_goes_to_the_lower_index,
    any_router_agrees_with_the_reference_among_many_ties,
    compact_sorts_all_routes_of_a_call_and_keeps_the_order_of_equals,
    sorting_the_routes_changes_no_bit,
);
test_on!([cpu, gpu]:
    extreme_logits_give_finite_weights,
    a_fault_in_a_sorted_route_fails_the_slot_that_owns_it,
    an_index_out_of_range_fails_its_slot_alone,
    a_weight_of_zero_hides_no_infinity,
    every_activation_is_right_in_every_layout,
);
test_on!([stand_in, gpu]: logits_that_are_not_finite_fail_the_step_and_still_give_distinct_ids);

fn renormalised(score: Score) -> Router {
    Router { renormalizes: true, ..Router::new(score) }
}

fn router_twin(rule: Router, experts: usize, k: usize) -> Twin {
    let mut t = Twin::new();
    let (logits, ids, weights) = (t.input(experts, F32), t.index_output(k), t.output(k, F32));
    t.router(rule, logits, ids, weights);
    t
}

/// The ids and the weights of one token.
fn routes_of(device: &Device, rule: Router, logits: &[f32], k: usize) -> (Vec<f32>, Vec<f32>) {
    let (failed, outputs) = step_once(&router_twin(rule, logits.len(), k), device, 1, &[logits]);
    assert!(failed.is_empty(), "{failed:?}");
    <[_; 2]>::try_from(outputs).unwrap().into()
}

fn a_tie_goes_to_the_lower_index(device: &Device) {
    let (ids, weights) = routes_of(device, renormalised(Score::Softmax), &[2.0, 3.0, 2.0, 2.0], 2);
    assert_eq!(ids, [1.0, 0.0]);
    check(&weights, &[0.7310586, 0.2689414], 1e-6).unwrap();

    // Zeros of both signs are equal, and so are whole groups.
    let (ids, _) = routes_of(device, Router::new(Score::Softmax), &[-0.0, 0.0, -0.0], 3);
    assert_eq!(ids, [0.0, 1.0, 2.0]);
    let groups = Some(Groups { count: 3, kept: 2 });
    let rule = Router { groups, ..Router::new(Score::Sigmoid) };
    assert_eq!(routes_of(device, rule, &[0.0, 1.0, 1.0, 0.0, 0.0, 1.0], 3).0, [1.0, 2.0, 0.0]);
}

fn any_router_agrees_with_the_reference_among_many_ties(device: &Device) {
    let rng = &mut Rng::new(311);
    for round in 0..90 {
        let (count, size) = match round {
            0..3 => (api::Router::MAX_GROUPS, MatrixShape::MAX_EXPERTS / api::Router::MAX_GROUPS),
            _ => (1 + rng.below(12), 2 + rng.below(50)),
        };
        let (score, groups) = [
            (Score::Softmax, None),
            (Score::Sigmoid, None),
            (Score::Sigmoid, Some(Groups { count, kept: 1 + rng.below(count) })),
        ][round % 3];
        let (experts, choice) = (count * size, groups.map_or(count, |it| it.kept) * size);
        let k = 1 + rng.below(choice.min(api::Router::MAX_ROUTES));
        let rule = Router { groups, renormalizes: rng.below(2) == 0, ..Router::new(score) };
        let what = format!("{k} of {experts}, {rule:?}");

        // Few levels make many ties. They lie off centre, since σ(x) + σ(−x) would tie groups only
        // up to a rounding.
        let levels = [1, 2, 7, 200][rng.below(4)];
        let level = move |rng: &mut Rng| 3.0 * rng.below(levels) as f32 / levels as f32 - 1.013;
        let mut t = Twin::new();
        let logits =
            t.input_with(experts, F32, move |rng| (0..experts).map(|_| level(rng)).collect());
        let (ids, weights) = (t.index_output(k), t.output(k, F32));
        t.router(rule, logits, ids, weights);
        assert_right(&t, device, &Schedule::new(3).with_blocks(2), &what);
    }
}

/// Only a step over the caller's buffers leaves what it wrote before it failed.
#[allow(unsafe_code)]
fn logits_that_are_not_finite_fail_the_step_and_still_give_distinct_ids(target: &Target) {
    const NAN: f32 = f32::NAN;
    const INF: f32 = f32::INFINITY;
    let caller = Caller::new(target.driver());
    let upload = |values| DeviceRows::new(&caller, &values, 1, Placement::DENSE);
    let groups = Some(Groups { count: 2, kept: 1 });
    let in_groups = Router { groups, ..renormalised(Score::Sigmoid) };
    for rule in [renormalised(Score::Softmax), renormalised(Score::Sigmoid), in_groups] {
        let (twin, room) = (router_twin(rule, 4, 2), &mut Room::default());
        let mut rig = twin.start(target, Capacity::ONE, room).unwrap();
        for logits in [[NAN; 4], [-INF; 4], [INF; 4], [1.0, 2.0, 3.0, NAN], [-INF, 2.0, 3.0, 1.0]] {
            let input = upload(Values::new(&logits, F32));
            let [ids, weights] = [U32, F32].map(|dtype| upload(Values::poisoned(2, dtype)));
            let outputs = &mut [ids.output(), weights.output()];
            // SAFETY: all steps are on one stream, and reading an output waits for them.
            unsafe { rig.enqueue(caller.stream(), &[0], 1, &[input.input()], outputs) }.unwrap();
            let ids = ids.read();
            assert!(ids[0] != ids[1] && ids.iter().all(|&id| id < 4.0), "{logits:?}: {ids:?}");
            assert!(rig.status(0).unwrap().last_step_failed, "{logits:?}");
        }
    }
}

fn extreme_logits_give_finite_weights(device: &Device) {
    // Both scores of the runners-up round to zero, and yet the better one is chosen.
    let logits = [f32::MIN, -1e4, f32::MAX, -2e4];
    let routes = routes_of(device, Router::new(Score::Softmax), &logits, 2);
    assert_eq!(routes, (vec![2.0, 1.0], vec![1.0, 0.0]));
    let routes = routes_of(device, renormalised(Score::Softmax), &[f32::MIN; 3], 2);
    assert_eq!(routes, (vec![0.0, 1.0], vec![0.5, 0.5]));
    let routes = routes_of(device, renormalised(Score::Sigmoid), &[-1e4; 3], 2);
    assert_eq!(routes, (vec![0.0, 1.0], vec![0.0, 0.0]));
}

fn sorted_outputs(t: &mut Twin, k: usize, width: usize) -> Sorted {
    let routes = t.output(k * width, F32);
    let [ids, positions, owners] = [(); 3].map(|()| t.index_output(k));
    Sorted { routes, ids, positions, owners }
}

fn compact_sorts_all_routes_of_a_call_and_keeps_the_order_of_equals(device: &Device) {
    for (rows, k, width, experts) in [(1, 1, 1, 1), (5, 3, 261, 4), (45, 7, 5, 9), (9, 32, 8, 4096)]
    {
        let mut t = Twin::new();
        let (x, ids) = (t.input(width, F32), t.expert_ids(k, experts));
        let sorted = sorted_outputs(&mut t, k, width);
        t.compact(experts, x, ids, sorted);
        let [x, ids] = &t.seeded_inputs(0..rows, 0..1)[..] else { unreachable!() };
        let (_, outputs) = step_once(&t, device, rows, &[x, ids]);

        let indices = |floats: &[f32]| floats.iter().map(|&it| it as usize).collect::<Vec<_>>();
        let x: Vec<_> = x.iter().copied().map(f64::from).collect();
        let expected = experts::compact(&x, &indices(ids), k);
        check(&outputs[0], &expected.rows, 0.0).unwrap();
        assert_eq!(indices(&outputs[1]), expected.sorted_ids);
        assert_eq!(indices(&outputs[2]), expected.positions);
        for (route, position) in expected.positions.into_iter().enumerate() {
            assert_eq!(outputs[3][position] as usize, route / k, "the owner of route {route}");
        }
    }
}

fn sorting_the_routes_changes_no_bit(device: &Device) {
    let (experts, k, hidden) = (5, 3, 96);
    for storage in [Storage::Float(Bf16), Storage::Affine { bits: 4, group: 32, scale_dtype: F16 }]
    {
        let mut t = Twin::new();
        let (x, ids, weights) = (t.input(hidden, Bf16), t.expert_ids(k, experts), t.input(k, F32));
        let shape = Mixture::shape(experts, hidden, 64, storage);
        let mixture = Mixture::seeded(&mut t, &mut Rng::new(312), shape, ids, weights);
        let (direct, staged) = (t.output(hidden, F32), t.output(hidden, F32));
        mixture.direct(&mut t, x, direct);
        mixture.staged(&mut t, x, staged);
        // An expert then has more routes than share one read of its weights.
        let trace = assert_right(&t, device, &Schedule::new(11).with_batch(3), "a mixture");
        for sequence in &trace.sequences {
            assert_same_bits(&sequence.outputs[1], &sequence.outputs[0], storage);
        }
    }
}

/// Each stage in turn overflows f16 in slot 0's one route, which is sorted into the row of slot 1.
/// No later stage carries the value back to its token.
fn a_fault_in_a_sorted_route_fails_the_slot_that_owns_it(device: &Device) {
    let stages: [fn(&mut Twin, Sorted); 3] = [
        |t, sorted| {
            let (values, y) = (t.vector(vec![1.0, 1e5]), t.output(1, F16));
            t.expert_bias(2, Some(values), (sorted.ids, Some(sorted.owners)), y);
        },
        |t, Sorted { routes, owners, .. }| {
            let y = t.output(1, F16);
            t.activate(experts::Gating::SILU, Sides::Separate(routes, routes), Some(owners), y);
        },
        |t, Sorted { routes, ids, owners, .. }| {
            let shape = MapShape { experts: 2, ..MapShape::new(8, 1, Storage::Float(F32)) };
            let (map, y) = (shape.seeded(t, &mut Rng::new(313)), t.output(8, F16));
            Map { ids: Some(ids), owners: Some(owners), ..map }.apply(t, routes, y);
        },
    ];
    for (number, stage) in stages.into_iter().enumerate() {
        let mut t = Twin::new();
        let (x, ids) = (t.input(1, F32), t.expert_ids(1, 2));
        let sorted = sorted_outputs(&mut t, 1, 1);
        t.compact(2, x, ids, sorted);
        stage(&mut t, sorted);
        assert_eq!(step_once(&t, device, 2, &[&[1e9, 1.0], &[1.0, 0.0]]).0, [0], "stage {number}");
    }
}

fn an_index_out_of_range_fails_its_slot_alone(device: &Device) {
    // Three slots with two routes each have six routes, and here as many experts.
    let stages: [fn(&mut Twin, Rows, Ids); 3] = [
        |t, x, ids| {
            let sorted = sorted_outputs(t, 2, 2);
            t.compact(6, x, ids, sorted);
        },
        |t, _, ids| {
            let (values, y) = (t.vector(vec![1.0; 6]), t.output(2, F32));
            t.expert_bias(6, Some(values), (ids, None), y);
        },
        |t, x, positions| {
            let y = t.output(1, F32);
            t.route((x, Some(positions)), x, None, y);
        },
    ];
    for (number, stage) in stages.into_iter().enumerate() {
        let mut t = Twin::new();
        let (x, indices) = (t.input(2, F32), t.expert_ids(2, 6));
        stage(&mut t, x, indices);
        for (index, failed) in [(5.0, vec![]), (6.0, vec![1]), (4e9, vec![1])] {
            let inputs: [&[f32]; 2] = [&[1.0; 6], &[5.0, 0.0, 1.0, index, 2.0, 5.0]];
            assert_eq!(step_once(&t, device, 3, &inputs).0, failed, "stage {number}, {index}");
        }
    }
}

fn a_weight_of_zero_hides_no_infinity(device: &Device) {
    let mut t = Twin::new();
    let (routes, weights, y) = (t.input(2, F32), t.input(2, F32), t.output(1, F32));
    t.route((routes, None), weights, None, y);
    let inputs: [&[f32]; 2] = [&[3.0, 1e38, 3.0, f32::INFINITY], &[2.0, 0.0, 2.0, 0.0]];
    let (failed, outputs) = step_once(&t, device, 2, &inputs);
    assert_eq!((failed, outputs[0][0]), (vec![1], 6.0));
}

/// The widths end just before, at and after the places where a warp's loads change.
fn every_activation_is_right_in_every_layout(device: &Device) {
    use experts::GateUp::{Halves, Interleaved};
    use experts::Gating::{Gelu, Silu};

    let clamped = Silu { alpha: 1.702, up_shift: 1.0, limit: 7.0 };
    for gating in [Gelu, experts::Gating::SILU, clamped] {
        for (k, len) in [(1, 1), (2, 63), (1, 64), (3, 65), (2, 128), (32, 129)] {
            let (mut t, width) = (Twin::new(), k * len);
            let both =
                t.input_with(2 * width, Bf16, move |rng| rng.uniform(2 * width, -12.0, 12.0));
            let separate = Sides::Separate(both.slice(width, width), both.slice(0, width));
            for sides in
                [separate, Sides::Joined(Halves, k, both), Sides::Joined(Interleaved, k, both)]
            {
                let y = t.output(width, F32);
                t.activate(gating, sides, None, y);
            }
            let schedule = Schedule::new(4).with_batch(2);
            assert_right(&t, device, &schedule, &format!("{gating:?}, {k} of {len}"));
        }
    }
}

#[test]
fn a_router_that_cannot_choose_is_refused() {
    let (softmax, sigmoid) = (api::Router::softmax(), api::Router::sigmoid());
    for (router, experts, k, cause) in [
        (softmax, 4, 5, "the number of routes is 5, but must be from 1 to 4"),
        (softmax, 64, 33, "the number of routes is 33, but must be from 1 to 32"),
        (softmax, 4097, 1, "the number of experts is 4097, but must be from 1 to 4096"),
        (softmax.with_scale(f32::NAN), 4, 1, "the scale must be finite"),
        (softmax.with_groups(2, 1), 4, 1, "a router with a bias or groups must be a sigmoid one"),
        (sigmoid.with_groups(0, 0), 4, 1, "the number of groups is 0, but must be from 1 to 32"),
        (
            sigmoid.with_groups(2, 3),
            4,
            1,
            "the number of kept groups is 3, but must be from 1 to 2",
        ),
        (sigmoid.with_groups(3, 1), 8, 1, "the number of experts must be a multiple of the groups"),
        (sigmoid.with_groups(4, 2), 4, 1, "a group must be two experts or more"),
        (sigmoid.with_groups(4, 1), 8, 3, "the number of routes is 3, but must be from 1 to 2"),
    ] {
        let message = mistake_in(|b| {
            let (logits, ids) = (b.input("logits", experts, F32), b.index_output("ids", k));
            let weights = b.output("weights", k, F32);
            b.router(router, logits, ids, weights);
        });
        assert_eq!(message, format!("`router` (after 0 ops): {cause}"));
    }
}

#[test]
fn a_stage_with_operands_that_do_not_fit_is_refused() {
    const SILU: Activate = Activate::new(Gating::SILU);
    /// Gets an input of 8, an output of 4 and two ids.
    type Stage = fn(&mut Builder<'_>, Buffer, Buffer, Indices);
    let mistakes: [(Stage, &str, &str); 9] = [
        (
            |b, x, y, ids| {
                let [sorted, positions, owners] = [2; 3].map(|k| b.indices(k));
                b.compact(4, x, ids, Compacted::new(y, sorted, positions, owners));
            },
            "compact",
            "`routes` has 4 elements, but needs 16",
        ),
        (
            |b, x, y, ids| {
                let [sorted, positions] = [2; 2].map(|k| b.indices(k));
                b.compact(4, x.slice(0, 2), ids, Compacted::new(y, sorted, positions, sorted));
            },
            "compact",
            "`owners` overlaps `sorted_ids`",
        ),
        (
            |b, _, y, ids| b.expert_bias(ExpertBias::new(4, ids), y.slice(0, 3)),
            "expert_bias",
            "the output's width must be a multiple of the routes",
        ),
        (
            |b, _, y, ids| {
                let values = b.vector("bias", 4);
                b.expert_bias(ExpertBias::new(4, ids).with_values(values), y);
            },
            "expert_bias",
            "`values` has 4 elements, but needs 8",
        ),
        (
            |b, x, y, _| b.activate(SILU, x.slice(0, 4), x, y),
            "activate",
            "`up` has 8 elements, but needs 4",
        ),
        (
            |b, x, y, _| b.activate_joined(SILU.with_routes(0), GateUp::Halves, x, y),
            "activate_joined",
            "the number of routes is 0, but must be from 1 to 32",
        ),
        (
            |b, x, y, _| {
                let activate = Activate::new(Gating::silu(f32::INFINITY, 0.0));
                b.activate_joined(activate, GateUp::Interleaved, x, y);
            },
            "activate_joined",
            "alpha and up_shift must be finite",
        ),
        (
            |b, x, y, _| b.route(Route::new(x.slice(0, 3)), x, y),
            "route",
            "`routes` has 8 elements, but needs 12",
        ),
        (
            |b, x, y, ids| b.route(Route::new(x.slice(0, 1)).with_positions(ids), x.slice(0, 4), y),
            "route",
            "`positions` has 2 elements, but needs 1",
        ),
    ];
    for (stage, op, cause) in mistakes {
        let message = mistake_in(|b| {
            let (x, y, ids) =
                (b.input("x", 8, F32), b.output("y", 4, F32), b.index_input("ids", 2));
            stage(b, x, y, ids);
        });
        assert_eq!(message, format!("`{op}` (after 0 ops): {cause}"));
    }
}
