//! What a control loop relies on, at all three levels: deadlines, saved state, the flight recorder,
//! the resident mode, prefill, and the way back from a fault of the driver.

mod allocation;
mod deadlines;
mod driver;
mod fast;
mod forgery;
mod fuzz;
#[allow(unsafe_code)]
mod killed;
mod long;
mod planner;
mod prefill;
mod recorder;
mod resident;
mod snapshots;
mod undo;
mod version_1;

/// Asserts that an expression matches a pattern, and shows it if not.
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {{
        let value = $value;
        assert!(matches!(value, $pattern $(if $guard)?), "{value:?} is not {}", stringify!($pattern));
    }};
}
pub(crate) use assert_matches;
