//! Softmax and top-k.

/// eˣ/Σeˣ. An element of minus infinity gets zero.
pub fn softmax(x: &[f64]) -> Vec<f64> {
    let largest = x.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = x.iter().map(|x| (x - largest).exp()).sum();
    x.iter().map(|x| (x - largest).exp() / sum).collect()
}

/// The indices of the `k` largest elements, largest first. A tie goes to the lower index.
pub fn top_k(x: &[f64], k: usize) -> Vec<usize> {
    let mut indices: Vec<usize> = (0..x.len()).collect();
    // The sort is stable, and adding zero makes −0 tie with 0.
    indices.sort_by(|&a, &b| (x[b] + 0.0).total_cmp(&(x[a] + 0.0)));
    indices.truncate(k);
    indices
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn softmax_takes_large_and_masked_elements() {
        let output = softmax(&[1003.0, f64::NEG_INFINITY, 1002.0]);
        check(&output, &[0.7310586, 0.0, 0.2689414], 1e-7).unwrap();
    }

    #[test]
    fn a_tie_goes_to_the_lower_index() {
        assert_eq!(top_k(&[2.0, 3.0, 2.0, 2.0], 2), [1, 0]);
        assert_eq!(top_k(&[-1.0, -0.0, 0.0], 3), [1, 2, 0]);
    }
}
