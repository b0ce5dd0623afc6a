//! Comparison of a result with what was expected.

use std::fmt;

/// Why a result does not match.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Mismatch {
    /// The two sides differ in length.
    Length {
        /// Elements in the result.
        actual: usize,
        /// Elements expected.
        expected: usize,
    },
    /// One side holds a NaN or an infinity, so no error can be measured.
    NonFinite {
        /// The first such element.
        index: usize,
        /// The result there.
        actual: f64,
        /// The expected value there.
        expected: f64,
    },
    /// The error is above the tolerance.
    TooFar {
        /// The relative L2 error.
        error: f64,
        /// The most that was allowed.
        tolerance: f64,
    },
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Length { actual, expected } => {
                write!(f, "{actual} elements where {expected} were expected")
            }
            Self::NonFinite { index, actual, expected } => {
                write!(
                    f,
                    "element {index} is {actual} where {expected} was expected; both must be finite"
                )
            }
            Self::TooFar { error, tolerance } => {
                write!(f, "relative L2 error {error:.2e} is above the tolerance of {tolerance:e}")
            }
        }
    }
}

impl std::error::Error for Mismatch {}

/// The [`relative_l2`] error of a result that arrives in pieces, such as token by token.
#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    error_squared: f64,
    norm_squared: f64,
}

impl Comparison {
    /// Takes in one more piece.
    ///
    /// # Errors
    ///
    /// The lengths differ, or either side has an element that is not finite.
    pub fn add<A, E>(&mut self, actual: &[A], expected: &[E]) -> Result<(), Mismatch>
    where
        A: Copy + Into<f64>,
        E: Copy + Into<f64>,
    {
        if actual.len() != expected.len() {
            return Err(Mismatch::Length { actual: actual.len(), expected: expected.len() });
        }
        for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
            let (actual, expected): (f64, f64) = (actual.into(), expected.into());
            if !actual.is_finite() || !expected.is_finite() {
                return Err(Mismatch::NonFinite { index, actual, expected });
            }
            self.error_squared += (actual - expected) * (actual - expected);
            self.norm_squared += expected * expected;
        }
        Ok(())
    }

    /// Returns the error over all pieces if it is at most `tolerance`.
    ///
    /// # Errors
    ///
    /// [`Mismatch::TooFar`]. Nothing passes a tolerance of NaN.
    pub fn check(&self, tolerance: f64) -> Result<f64, Mismatch> {
        let error = self.error();
        if error <= tolerance { Ok(error) } else { Err(Mismatch::TooFar { error, tolerance }) }
    }

    fn error(&self) -> f64 {
        let scale = if self.norm_squared > 0.0 { self.norm_squared } else { 1.0 };
        (self.error_squared / scale).sqrt()
    }
}

/// The relative L2 error, ‖actual − expected‖ / ‖expected‖.
///
/// Where `expected` is empty or all zeros there is nothing to be relative to, and the absolute
/// error ‖actual‖ is returned.
///
/// # Errors
///
/// The lengths differ, or either side has an element that is not finite.
pub fn relative_l2<A, E>(actual: &[A], expected: &[E]) -> Result<f64, Mismatch>
where
    A: Copy + Into<f64>,
    E: Copy + Into<f64>,
{
    let mut comparison = Comparison::default();
    comparison.add(actual, expected)?;
    Ok(comparison.error())
}

/// Returns the [`relative_l2`] error if it is at most `tolerance`.
///
/// # Errors
///
/// Those of [`relative_l2`], and [`Mismatch::TooFar`]. Nothing passes a tolerance of NaN.
pub fn check<A, E>(actual: &[A], expected: &[E], tolerance: f64) -> Result<f64, Mismatch>
where
    A: Copy + Into<f64>,
    E: Copy + Into<f64>,
{
    let mut comparison = Comparison::default();
    comparison.add(actual, expected)?;
    comparison.check(tolerance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_relative_to_the_expected_norm() {
        assert_eq!(relative_l2(&[0.0f32, 5.0], &[0.0, 4.0]), Ok(0.25));
    }

    #[test]
    fn pieces_give_the_error_of_the_whole() {
        let mut comparison = Comparison::default();
        comparison.add(&[1.0], &[0.0]).unwrap();
        comparison.add(&[4.0], &[4.0]).unwrap();
        assert_eq!(comparison.check(1.0), Ok(0.25));
    }

    #[test]
    fn against_zeros_the_error_is_absolute() {
        assert_eq!(relative_l2(&[3.0, 4.0], &[0.0, 0.0]), Ok(5.0));
        assert_eq!(relative_l2(&[0.0], &[0.0]), Ok(0.0));
        assert_eq!(relative_l2::<f32, f64>(&[], &[]), Ok(0.0));
    }

    #[test]
    fn a_value_that_is_not_finite_fails_on_either_side_at_any_tolerance() {
        for bad in [f64::NAN, f64::INFINITY] {
            for (actual, expected) in [(bad, 1.0), (1.0, bad), (bad, bad)] {
                let result = check(&[1.0, actual], &[1.0, expected], f64::INFINITY);
                assert!(matches!(result, Err(Mismatch::NonFinite { index: 1, .. })));
            }
        }
    }

    #[test]
    fn a_matching_prefix_is_not_a_match() {
        let mismatch = Mismatch::Length { actual: 1, expected: 2 };
        assert_eq!(check(&[1.0], &[1.0, 2.0], 1.0), Err(mismatch));
    }

    #[test]
    fn the_tolerance_is_the_largest_error_that_passes() {
        assert_eq!(check(&[5.0], &[4.0], 0.25), Ok(0.25));
        assert!(check(&[5.0], &[4.0], 0.249).is_err());
        assert!(check(&[4.0], &[4.0], f64::NAN).is_err());
    }
}
