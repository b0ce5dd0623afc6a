//! Attention and its cache, beyond what every case is held to.

mod cache;
mod faults;
#[allow(unsafe_code)]
mod full;
mod rounds;
mod values;

use deltastep::{Attention, AttentionOperands, Cache, CacheShape, Dtype, Error};
use deltastep_check::{Id, Rig, Twin};

/// One head of one element and a scale of 1, with the inputs q, k and v.
fn scalar(capacity: usize, dtype: Dtype) -> (Twin, Id<Cache>) {
    let mut t = Twin::new();
    let inputs = [(); 3].map(|()| t.input(1, Dtype::F32));
    let (cache, out) =
        (t.cache(CacheShape::new(1, 1, capacity, dtype), 0), t.output(1, Dtype::F32));
    t.op(
        move |b, h| {
            let [q, k, v] = inputs.map(|input| h.get(input));
            b.attention(
                Attention::new(1),
                h.get(cache),
                AttentionOperands::new(q, k, v),
                h.get(out),
            );
        },
        |_| (),
    );
    (t, cache)
}

/// Steps [`scalar`] with scores of zero, so that each output is the mean of the values so far.
fn means(rig: &mut Rig<'_>, slots: &[usize], values: &[f32]) -> Result<Vec<f32>, Error> {
    let zeros = vec![0.0; values.len()];
    Ok(rig.advance(slots, values.len() / slots.len(), &[&zeros, &zeros, values])?.remove(0))
}
