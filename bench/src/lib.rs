//! What the benchmark's Python harness calls.
