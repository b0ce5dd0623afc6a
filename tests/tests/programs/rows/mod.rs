//! The ops along rows, on values whose results are known.

mod elementwise;
pub mod mistakes;
mod norms;
mod ranking;

use deltastep::{Buffer, Builder, Capacity, Device, Dtype, Error};
use deltastep_check::{Room, Twin};
use deltastep_reference::check;

/// All outputs of a twin for one token.
pub fn once(device: &Device, twin: &Twin, inputs: &[&[f32]]) -> Result<Vec<Vec<f32>>, Error> {
    twin.start(device, Capacity::ONE, &mut Room::default())?.advance(&[0], 1, inputs)
}

/// What `op` makes of one f32 row, in an output of that width and of this type.
fn mapped_to(
    device: &Device,
    dtype: Dtype,
    row: &[f32],
    op: impl Fn(&mut Builder<'_>, Buffer, Buffer) + 'static,
) -> Result<Vec<f32>, Error> {
    let mut t = Twin::new();
    let (x, y) = (t.input(row.len(), Dtype::F32), t.output(row.len(), dtype));
    t.op(move |b, h| op(b, h.get(x), h.get(y)), |_| ());
    once(device, &t, &[row]).map(|outputs| outputs.concat())
}

/// The same, in f32.
fn mapped(
    device: &Device,
    row: &[f32],
    op: impl Fn(&mut Builder<'_>, Buffer, Buffer) + 'static,
) -> Result<Vec<f32>, Error> {
    mapped_to(device, Dtype::F32, row, op)
}

#[track_caller]
fn assert_near(actual: &[f32], expected: &[f64]) {
    if let Err(mismatch) = check(actual, expected, 1e-6) {
        panic!("{actual:?} is not {expected:?}: {mismatch}");
    }
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    assert!(matches!(outcome, Err(Error::NonFinite { .. })), "{outcome:?}");
}
