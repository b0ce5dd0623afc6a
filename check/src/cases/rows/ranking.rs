//! Softmax and top-k.

use deltastep_reference::Rng;
use deltastep_reference::rows::{softmax, top_k};

use crate::Case;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    // Far from zero on either side, eˣ alone would overflow or vanish.
    for (width, middle) in [(1, 0.0), (61, -300.0), (1537, 300.0), (17_001, -120.0)] {
        cases.push(Case::new(format!("softmax, {width} wide"), move |t, _, dtype| {
            let x = t.input_with(width, dtype, move |rng| logits(rng, width, middle));
            let y = t.output(width, dtype);
            t.set_tokens(2);
            t.allow_masks();
            t.op(move |b, h| b.softmax(h.get(x), h.get(y)), move |r| r.set(y, &softmax(&r.get(x))));
        }));
    }
    // One, two and three levels, and a row that is surveyed first. In 16 bits, ties abound.
    for (width, k) in [(1, 1), (256, 8), (1001, 3), (4500, 300), (33_001, 50)] {
        cases.push(Case::new(format!("top {k} of {width}"), move |t, _, dtype| {
            let x = t.input_with(width, dtype, move |rng| logits(rng, width, -9.0));
            let (values, ids) = (t.output(k, dtype), t.index_output(k));
            t.set_tokens(2);
            t.allow_masks();
            t.op(
                move |b, h| b.top_k(h.get(x), h.get(values), h.get(ids)),
                move |r| {
                    let x = r.get(x);
                    let best = top_k(&x, k);
                    r.set(values, &best.iter().map(|&id| x[id]).collect::<Vec<_>>());
                    r.set_ids(ids, &best);
                },
            );
        }));
    }
    cases
}

/// Values around `middle`, of which half, in one run, are masked.
fn logits(rng: &mut Rng, width: usize, middle: f32) -> Vec<f32> {
    let mut row = rng.uniform(width, middle - 8.0, middle + 8.0);
    let start = rng.below(width / 2);
    row[start..start + width / 2].fill(f32::NEG_INFINITY);
    row
}
