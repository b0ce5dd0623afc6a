//! How far a policy's output is from the recorded one.
//!
//! The tolerance bounds the largest difference, not the mean: one wrong command matters to a robot,
//! however long the rollout. It also means that any piece of a rollout that passes will pass.

use std::iter::zip;

/// The errors of one output.
pub struct Comparison {
    /// The largest difference, as a share of the [`size`].
    pub error: f32,
    /// The element that has it.
    pub index: usize,
    /// The root mean square of all differences, as such a share.
    pub relative_l2: f32,
}

impl Comparison {
    /// Compares finite values, with the same arithmetic as `Model::check_rollout`.
    pub fn new(actual: &[f32], expected: &[f32]) -> Self {
        let differences = || zip(actual, expected).map(|(actual, it)| (actual - it).abs());
        let largest = differences().enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
        let ((index, largest), size) = (largest.unwrap_or_default(), size(expected));
        Self { error: largest / size, index, relative_l2: root_mean_square(differences()) / size }
    }
}

/// What the errors of an output are measured in: its root mean square, or 1 if it is all zeros.
pub fn size(expected: &[f32]) -> f32 {
    Some(root_mean_square(expected.iter().copied())).filter(|&size| size > 0.0).unwrap_or(1.0)
}

fn root_mean_square(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let len = values.len() as f64;
    (values.map(|value| f64::from(value).powi(2)).sum::<f64>() / len).sqrt() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_is_not_averaged_away() {
        let mut actual = [2.0; 100];
        actual[7] = 1.0;
        let Comparison { error, index, relative_l2 } = Comparison::new(&actual, &[2.0; 100]);
        assert_eq!((error, index, relative_l2), (0.5, 7, 0.05));
    }

    #[test]
    fn against_zeros_the_error_is_absolute() {
        assert_eq!(Comparison::new(&[0.0, -0.25], &[0.0; 2]).error, 0.25);
    }
}
