//! The example does what the manual says of it.

mod balance;
mod update;

use deltastep::Deadline;

/// For a loop that runs as fast as it can, and never misses.
fn at_leisure<T>(_: &mut T) -> Deadline {
    Deadline::after_us(120_000_000)
}
