//! Softmax and top-k.

use deltastep::Dtype::{F32, U32};
use deltastep::{Capacity, Device, Error};
use deltastep_check::{Room, Twin};
use deltastep_reference::{Rng, rows};
use deltastep_tests::caller::{Caller, DeviceRows, Placement};
use deltastep_tests::{Target, Values, test_on};

use super::{assert_fails, assert_near, mapped, once};

test_on!([cpu, gpu]:
    softmax_gives_a_masked_element_zero_and_fails_a_row_of_them,
    softmax_takes_elements_of_any_size,
    a_tie_goes_to_the_lower_index,
    top_k_is_the_start_of_a_stable_sort_for_any_size_and_order,
    a_mask_fails_top_k_only_among_the_k,
);
test_on!([stand_in, gpu]: nan_scores_fail_and_still_give_distinct_ids_in_range);

const MASK: f32 = f32::NEG_INFINITY;

fn softmax(device: &Device, row: &[f32]) -> Result<Vec<f32>, Error> {
    mapped(device, row, |b, x, y| b.softmax(x, y))
}

/// Its outputs are the values and the ids.
fn top_k_twin(width: usize, k: usize) -> Twin {
    let mut t = Twin::new();
    let (x, values, ids) = (t.input(width, F32), t.output(k, F32), t.index_output(k));
    t.op(move |b, h| b.top_k(h.get(x), h.get(values), h.get(ids)), |_| ());
    t
}

/// The ids, once it has checked that the values are theirs.
fn top_k(device: &Device, row: &[f32], k: usize) -> Result<Vec<usize>, Error> {
    let outputs = once(device, &top_k_twin(row.len(), k), &[row])?;
    let ids: Vec<usize> = outputs[1].iter().map(|&id| id as usize).collect();
    assert_eq!(outputs[0], ids.iter().map(|&id| row[id]).collect::<Vec<_>>());
    Ok(ids)
}

fn softmax_gives_a_masked_element_zero_and_fails_a_row_of_them(device: &Device) {
    for width in [3, 248_320] {
        let mut row = vec![MASK; width];
        assert_fails(softmax(device, &row));
        (row[0], row[width - 1]) = (3.0, 2.0);
        let output = softmax(device, &row).unwrap();
        assert_near(&[output[0], output[width - 1]], &[0.731_058_6, 0.268_941_4]);
        assert!(output[1..width - 1].iter().all(|&y| y == 0.0));
    }
}

fn softmax_takes_elements_of_any_size(device: &Device) {
    assert_eq!(softmax(device, &[f32::MIN, f32::MAX, 0.0]).unwrap(), [0.0, 1.0, 0.0]);
    assert_eq!(softmax(device, &[f32::MIN, MASK, f32::MIN]).unwrap(), [0.5, 0.0, 0.5]);
}

fn a_tie_goes_to_the_lower_index(device: &Device) {
    assert_eq!(top_k(device, &[2.0, 3.0, 2.0, 2.0], 2).unwrap(), [1, 0]);
    assert_eq!(top_k(device, &[-1.0, -0.0, 0.0, -0.0], 3).unwrap(), [1, 2, 3]);
    assert_eq!(top_k(device, &vec![0.5; 248_320], 20).unwrap(), Vec::from_iter(0..20));
}

fn top_k_is_the_start_of_a_stable_sort_for_any_size_and_order(device: &Device) {
    let rng = &mut Rng::new(11);
    let mut sizes = vec![(1024, 1024), (2049, 1024), (16_384, 1), (16_385, 1), (140_000, 1000)];
    for _ in 0..40 {
        let [width, k] = [16, 11].map(|most_bits| {
            let bits = rng.below(most_bits);
            1 + rng.below(1 << bits)
        });
        sizes.push((width.max(k), k));
    }
    for (width, k) in sizes {
        let rising: Vec<f32> = (0..width).map(|i| (i / 3) as f32).collect();
        let falling = rising.iter().map(|x| -x).collect();
        let tied = (0..width).map(|_| rng.below(width.div_ceil(4)) as f32).collect();
        for row in [rising, falling, tied] {
            let exact: Vec<f64> = row.iter().copied().map(f64::from).collect();
            assert_eq!(top_k(device, &row, k).unwrap(), rows::top_k(&exact, k), "{k} of {width}");
        }
    }
}

fn a_mask_fails_top_k_only_among_the_k(device: &Device) {
    let row = [MASK, -5.0, MASK, f32::MIN];
    assert_eq!(top_k(device, &row, 2).unwrap(), [1, 3]);
    assert_fails(top_k(device, &row, 3));
}

/// Only device buffers show what a failed step has written.
#[allow(unsafe_code)]
fn nan_scores_fail_and_still_give_distinct_ids_in_range(target: &Target) {
    let caller = Caller::new(target.driver());
    for width in [4, 20_001] {
        let (twin, room) = (top_k_twin(width, 2), &mut Room::default());
        let mut rig = twin.start(target, Capacity::ONE, room).unwrap();
        let scores = Values::new(&vec![f32::NAN; width], F32);
        let [x, values, ids] = [scores, Values::poisoned(2, F32), Values::poisoned(2, U32)]
            .map(|tensor| DeviceRows::new(&caller, &tensor, 1, Placement::DENSE));
        let outputs = &mut [values.output(), ids.output()];
        // SAFETY: reading the ids waits for the step.
        unsafe { rig.enqueue(caller.stream(), &[0], 1, &[x.input()], outputs) }.unwrap();
        assert_eq!(ids.read(), [0.0, 1.0]);
        assert_eq!(rig.status(0).unwrap().failures, 1);
    }
}
