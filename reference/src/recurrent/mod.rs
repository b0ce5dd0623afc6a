//! The ops that carry state from token to token, and the gate that feeds one of them.
//!
//! Each function takes one token's whole rows. States are row-major, in the shapes that a
//! program's `read_state` gives.

pub mod mamba2;
pub mod rho;
mod stages;

pub use stages::{UpdateInputs, convolve, decay_gate, delta_update};

/// Piece `index` of a row that is cut into `count` equal pieces.
fn piece(row: &[f64], index: usize, count: usize) -> &[f64] {
    assert!(row.len().is_multiple_of(count), "{count} pieces of a row of {}", row.len());
    let len = row.len() / count;
    &row[index * len..][..len]
}

/// The piece of `width` that `head` of `heads` reads, where neighbouring heads share one.
fn shared_piece(row: &[f64], width: usize, head: usize, heads: usize) -> &[f64] {
    let groups = row.len() / width;
    assert!(heads.is_multiple_of(groups), "{groups} groups of {heads} heads");
    piece(row, head / (heads / groups), groups)
}

/// `row`, plus `bias` if there is one.
fn biased(row: &[f64], bias: Option<&[f64]>) -> Vec<f64> {
    let Some(bias) = bias else { return row.to_vec() };
    assert_eq!(bias.len(), row.len(), "length of a bias");
    row.iter().zip(bias).map(|(x, bias)| x + bias).collect()
}
