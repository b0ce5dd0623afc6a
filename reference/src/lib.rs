//! The ops of deltastep as plain f64 loops, to check results against.
